"""Replicas give the bytes of one process, on one host and on two."""

import json
import os
import random
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from support.cases import mixed_rows
from support.cli import NO_GPU, chat, chorus, command, generate, read_rows, token_rows, write_rows
from support.jobs import PATIENCE_SECONDS, held, run_record
from support.machine import cannot_run

FLAGS = ["--return-token-ids", "--top-n-logprobs", 2, "--max-new-tokens", 12, "--max-errors", 9]
FLAGS += ["--max-batch-size", 4, "--threads", 1]
ROWS = [
    *mixed_rows([1, 2, 16, 33, 250, 7, 90, 15] * 4, prefix=70),
    *['{"broken', {"no": "prompt"}, chat("Hello"), *token_rows([2100])],
    {"prompt_token_ids": [5], "sampling": {"n": 40, "temperature": 1}},
    {"prompt_token_ids": [6], "sampling": {"n": 2, "top_q": 1}},
    # Past the rows that rank 0 looks at for its opening lines, so the notice is a replica's.
    *token_rows([3] * 70),
    "a plain line",
]
TOTALS = ["input_rows", "rows", "finish_reasons", "prompt_tokens", "generated_tokens", "exit_code"]


def remarks(job):
    kinds = ("notice:", "error:", "skipped:", "warning:")
    return sorted(line for line in job.stderr.splitlines() if line.startswith(kinds))


@pytest.mark.parametrize("engine", ["dynamic", "static"])
def test_replicas_give_the_bytes_and_remarks_of_one_process(llama, engine):
    base = generate(llama, ROWS, *FLAGS)
    assert "this is a chat model" in base.stderr and "skipped: in.jsonl line 36" in base.stderr
    for ranks, tp in [(3, 1), (4, 2)]:
        job = generate(llama, ROWS, *FLAGS, "--engine", engine, "--tp", tp, ranks=ranks)
        assert job.data == base.data
        assert remarks(job) == remarks(base)
        assert [job.record[key] for key in TOTALS] == [base.record[key] for key in TOTALS]
        layout, replicas = job.record["layout"], ranks // tp
        assert (layout["ranks"], layout["pp"], layout["replicas"]) == (ranks, 1, replicas)
        assert f"{ranks} ranks, tp {tp}, pp 1, {replicas} replicas" in job.stderr
        shares = layout["rows_by_replica"]
        assert len(shares) == replicas and min(shares) > 0 and sum(shares) == len(base.rows)


def test_more_replicas_than_rows(llama):
    arguments = ["generate", "--model", llama, "--prompt", "One", "--prompt", "Two"]
    assert chorus(*arguments, ranks=4).stdout == chorus(*arguments).stdout


def in_step(steps, model, rows, *flags):
    """The record of a job in which neither of two replicas passes `steps` before the other."""
    arguments = ["generate", write_rows(rows), "out.jsonl", "--model", model, *flags]
    with held(steps, *arguments, ranks=2, replicas=2) as (job, hold):
        hold.release()
        stderr = job.communicate(timeout=PATIENCE_SECONDS)[1]
    assert job.returncode == 0, stderr
    return run_record()


def test_a_document_is_computed_once_and_a_system_prompt_on_every_replica(llama):
    rng = random.Random(0)
    system, *documents = ([rng.randrange(3, 521) for _ in range(128)] for _ in range(5))
    rows = [{"prompt_token_ids": [*system, *documents[i // 2 % 4], 3 + i]} for i in range(24)]
    # A replica that is done before the other starts would take its rows.
    flags = ["--max-new-tokens", 20, "--ignore-eos", "--no-speculate", "--threads", 1]
    record = in_step(10, llama, rows, "--block-size-tokens", 16, *flags)
    assert record["layout"]["rows_by_replica"] == [12, 12]
    assert record["cached_prompt_tokens"] == (24 - 2) * 128 + (24 - 4) * 128


def test_rows_that_have_not_started_move_to_an_idle_replica(llama):
    # Rows are dealt in turn, so the second replica gets both long ones, and has one seat.
    rows = [{"prompt": "Hi", "sampling": {"max_new_tokens": count}} for count in [1, 20] * 2]
    flags = ["--max-batch-size", 1, "--ignore-eos", "--threads", 1, "--no-speculate"]
    assert in_step(10, llama, rows, *flags)["layout"]["rows_by_replica"] == [3, 1]
    assert Path("out.jsonl").read_bytes() == generate(llama, rows, *flags).data


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_long_prompt_ends_the_job_after_the_rows_before_it(llama, ranks):
    rows = write_rows(token_rows([5] * 30 + [2100, 5, 2100] + [5] * 30))
    arguments = ["generate", rows, "out.jsonl", "--model", llama, "--no-skip-long-prompts"]
    stderr = chorus(*arguments, *FLAGS, ranks=ranks, code=1).stderr
    assert stderr.count("chorus: error") == 1 and "error: in.jsonl line 31" in stderr
    assert "the first 30 rows in out.jsonl.partial" in stderr
    kept = read_rows("out.jsonl.partial")
    assert [row["response_meta"]["index"] for row in kept] == list(range(30))


def test_a_full_disk_ends_every_replica(llama):
    rows = write_rows(token_rows([5] * 5000))
    done = chorus("generate", rows, "/dev/full", "--model", llama, "--tp", 2, ranks=4, code=1)
    assert done.stderr.count("chorus: error") == 1 and "No space left" in done.stderr


def test_the_coordinators_flags(llama):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = ["--coordinator-port", taken.getsockname()[1]]
        alone = generate(llama, ROWS, *FLAGS, *port, "--heartbeat-timeout", 5)
        assert "--coordinator-port have no effect" in alone.stderr
        assert "--heartbeat-timeout has no effect" in alone.stderr
        for flags, ranks in [(["--use-coordinator"], None), ([], 2)]:
            done = chorus("generate", "--model", llama, *port, *flags, ranks=ranks, code=2)
            assert done.stderr.count("Address already in use; give another --coordinator-port") == 1
    forced = generate(llama, ROWS, *FLAGS, *port, "--use-coordinator", "--coordinator-host", "x")
    assert forced.data == alone.data
    assert "--coordinator-host has no effect on one node" in forced.stderr


# Runs as the first host, in namespaces that vanish with it. Neither host's name resolves, and the
# first one's first address leads nowhere.
TWO_HOSTS = """
set -e
mount -t tmpfs none /run
hostname first
ip netns add second
ip link add unused type veth peer name unused-end
ip link add wire type veth peer name wire netns second
ip address add 10.1.0.1/24 dev unused
ip address add 10.2.0.1/24 dev wire
ip -n second address add 10.2.0.2/24 dev wire
for device in lo unused unused-end wire; do ip link set $device up; done
for device in lo wire; do ip -n second link set $device up; done
exec "$@"
"""
# Stands in for ssh.
AGENT = """#!/bin/sh
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"
"""


def on_two_hosts(*arguments):
    """Four ranks, two on each host."""
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    unshare = ["unshare", "--net", "--mount", "--uts"] + ["--map-root-user"] * (os.geteuid() != 0)
    if not shutil.which("ip", path=path) or subprocess.run([*unshare, "true"]).returncode != 0:
        cannot_run("two hosts need iproute2 and the right to make namespaces")
    agent = Path("agent").resolve()
    agent.write_text(AGENT)
    agent.chmod(0o755)
    mpirun, *words = command(*arguments, ranks=4)
    hosts = ["--host", "first:2,second:2", "--prtemca", "plm_ssh_agent", agent]
    hosts += ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp"]
    hosts += ["--mca", "btl_tcp_if_include", "10.2.0.0/24"]
    return subprocess.run(
        [*unshare, "sh", "-c", TWO_HOSTS, "-", mpirun, *hosts, *words],
        input="",
        capture_output=True,
        text=True,
        timeout=600,
        env=os.environ | NO_GPU | {"PATH": path},
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["--tp", 2],
        ["--pp", 2, "--coordinator-host", "10.2.0.1"],
        ["--coordinator-host", "localhost"],
    ],
)
def test_a_job_across_two_hosts(llama, flags):
    base = generate(llama, ROWS, *FLAGS)
    done = on_two_hosts("generate", "in.jsonl", "two.jsonl", "--model", llama, *FLAGS, *flags)
    assert done.returncode == 0, done.stderr
    assert Path("two.jsonl").read_bytes() == base.data
    assert min(json.loads(Path("two.jsonl.run.json").read_text())["layout"]["rows_by_replica"]) > 0
    assert ("they try all of first's" in done.stderr) == ("localhost" in flags)


@pytest.mark.parametrize(
    ("host", "message"),
    [
        ("10.1.0.1", "rank 2: on second: rank 0 did not answer within 5 s at tcp://10.1.0.1:"),
        ("10.2.0.2", "--coordinator-host 10.2.0.2 is not an address of rank 0's host"),
    ],
)
def test_a_wrong_address_is_named(llama, host, message):
    flags = ["--coordinator-host", host, "--heartbeat-timeout", 5]
    done = on_two_hosts("generate", "--model", llama, *flags)
    assert done.returncode == 2 and done.stderr.count(message) == 1, done.stderr
