"""A lost rank ends its job, and nothing else does."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time

import psutil
import pytest
from support import jobs
from support.cli import CHORUS, NO_GPU, generate, token_rows, write_rows
from support.jobs import (
    PATIENCE_SECONDS,
    Hold,
    errors_in,
    export,
    finished_places,
    ranks_of,
    wait_until,
)

TIMEOUT = 3


def running(model, *arguments, ranks, timeout=TIMEOUT, hold=None):
    flags = ["--model", model, "--heartbeat-timeout", timeout, "--threads", 1]
    return jobs.running("generate", *arguments, *flags, ranks=ranks, env=hold and hold.env)


def unused_port():
    """Below those that Linux hands out by itself, so that it stays unused."""
    for port in range(20_000, 30_000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("all ports are taken")


def ask(job, prompt):
    job.stdin.write(prompt + "\n")
    job.stdin.flush()
    return json.loads(job.stdout.readline())["response"]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize(("size", "tp", "victim"), [(2, 2, 1), (3, 1, 2), (3, 1, 0)])
def test_a_lost_rank_ends_the_job_and_finished_rows_stay(llama, fate, size, tp, victim):
    flags = [write_rows(token_rows([5] * 50)), "out.jsonl", "--tp", tp]
    flags += ["--max-new-tokens", 2, "--max-batch-size", 2]
    hold = Hold(steps=5)
    with running(llama, *flags, ranks=size, hold=hold) as job:
        hold.wait(job, replicas=size // tp)
        wait_until(job, finished_places)
        ranks = ranks_of(job)
        ranks[victim].send_signal(fate)
        if fate == signal.SIGSTOP:  # a killed rank must be noticed without any timeout
            hold.disarm()
        stderr = job.communicate(timeout=PATIENCE_SECONDS)[1]
    # mpirun has its own code for a killed rank.
    assert job.returncode == (137 if fate == signal.SIGKILL else 75), stderr
    (error,) = errors_in(stderr)
    assert f"rank {victim} on {socket.gethostname()} has " in error
    assert ("--heartbeat-timeout" in error) == (fate == signal.SIGSTOP)
    assert not psutil.wait_procs(ranks, timeout=30)[1]
    finished = len(finished_places())
    assert f"{finished} of 50 " in jobs.status(code=75)
    if victim > 0:
        assert f"finished  {finished} row" in stderr and "the same command goes on" in stderr


def test_an_error_on_another_replica_ends_the_job_with_one_message(llama):
    flags = ["--tp", 2, "--distributed-timeout-minutes", 0.1]
    with running(llama, "-", "out.jsonl", *flags, ranks=4, timeout=600) as job:
        job.stdin.write("one\n")
        job.stdin.flush()
        wait_until(job, finished_places)
        time.sleep(7)  # past the timeout, which idle replicas must not reach
        ranks_of(job)[3].suspend()
        job.stdin.write("two\nthree\n")
        stderr = job.communicate(timeout=60)[1]
    (error,) = errors_in(stderr)
    assert job.returncode == 1 and "rank 2: " in error and "--distributed-timeout-minutes" in error
    assert export(code=1)[0]["prompt"] == "one" and "saved     in out.jsonl.journal" in stderr


def test_a_rank_that_freezes_before_the_weights_load(llama):
    os.mkfifo("pipe")
    hold = Hold(steps=0)
    with running(llama, "pipe", "out.jsonl", ranks=2, hold=hold) as job, open("pipe", "w"):
        ranks_of(job)[1].suspend()
        hold.disarm()
        stderr = job.communicate(timeout=60)[1]
    assert job.returncode == 75 and "rank 1 on" in stderr and "loaded" not in stderr


@pytest.mark.parametrize(
    ("victim", "limit"),
    [(1, "--heartbeat-timeout"), (0, "--time-limit"), (1, "SIGUSR1")],
)
def test_a_rank_that_freezes_before_mpi_has_started(llama, victim, limit):
    freeze = ["-c", f'[ $PMIX_RANK != {victim} ] || kill -STOP $$; exec "$@"', "sh", CHORUS]
    flags = ["--model", llama] + [limit, 0.1] * limit.startswith("--")
    arguments = [*freeze, "generate", write_rows(["a"]), "out.jsonl", *flags]
    with jobs.running(*arguments, ranks=2, program="sh", env=NO_GPU) as job:
        if limit == "SIGUSR1":
            wait_until(job, lambda: any(rank.num_threads() > 1 for rank in ranks_of(job)))
            ranks_of(job)[0].send_signal(signal.SIGUSR1)
        try:
            stderr = job.communicate(timeout=100)[1]
            assert job.returncode == 75, stderr
        except subprocess.TimeoutExpired as timeout:
            # On a busy machine, Open MPI's launcher now and then hangs after its ranks have ended.
            ranks = psutil.Process(job.pid).children(recursive=True)
            assert all(rank.status() == psutil.STATUS_ZOMBIE for rank in ranks)
            stderr = timeout.stderr.decode()
            job.kill()
    assert limit in errors_in(stderr)[0], stderr


def test_no_alarm_after_a_slow_start_a_suspension_or_strangers(llama):
    prompts = ["one", "two", "three"]
    expected = generate(llama, prompts).responses
    port = unused_port()
    hold = Hold(steps=10**9)  # only to let the ranks take their time to connect
    flags = ["--tp", 2, "--coordinator-port", port]
    with running(llama, "-", "-", *flags, ranks=4, hold=hold) as job:

        def addresses(status):
            sockets = (c for p in ranks_of(job) for c in p.net_connections())
            return [c.laddr.ip for c in sockets if c.status == status and c.laddr.port == port]

        wait_until(job, lambda: len(addresses("ESTABLISHED")) >= 3)
        assert addresses("LISTEN") == ["127.0.0.1"]
        hold.disarm()
        time.sleep(TIMEOUT + 3)  # while rank 0 waits for its first row
        assert ask(job, prompts[0]) == expected[0]

        greeting = b"\xff" + bytes(8) + b"\x7f\x03\x01"
        huge_frame = b"\x06" + (1 << 40).to_bytes(8, "big")
        for stray in [
            b"GET / HTTP/1.1\r\n\r\n",
            greeting + b"NULL".ljust(52, b"\0"),
            greeting + b"CURVE".ljust(52, b"\0") + huge_frame,
        ]:
            with socket.create_connection(("127.0.0.1", port), timeout=60) as stranger:
                stranger.sendall(stray)
                with contextlib.suppress(ConnectionResetError):
                    while stranger.recv(4096):
                        pass
        assert ask(job, prompts[1]) == expected[1]

        ranks = ranks_of(job)
        for rank in ranks:
            rank.suspend()
        time.sleep(TIMEOUT + 3)
        for rank in ranks:
            rank.resume()
            time.sleep(0.2)
        assert ask(job, prompts[2]) == expected[2]
        stderr = job.communicate(timeout=60)[1]
    assert job.returncode == 0 and not errors_in(stderr), stderr
