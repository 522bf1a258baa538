"""--trace writes one timeline of every rank's work, and changes nothing else."""

import json
import os
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support.cli import (
    CHORUS,
    LOCAL_MPI,
    NO_GPU,
    chorus,
    command,
    generate,
    run_job,
    token_rows,
    write_rows,
)
from support.emulator import CUDA, emulated
from support.jobs import Hold, finished_places, ranks_of, running, stop_after_rows, wait_until
from support.machine import built, cannot_run, need_cuda_build
from support.scoring import QUESTIONS

LAYERS = 5
ROWS = token_rows([4, 9, 6])
FLAGS = ["--max-new-tokens", 6, "--ignore-eos", "--no-speculate"]
TRACE = ["--trace", "trace.json"]
STEP_TOKENS = [4 + 9 + 6] + [3] * 5


class Timeline:
    """A trace's slices by rank and thread. Their times become whole nanoseconds."""

    def __init__(self, path="trace.json"):
        self.events = json.loads(Path(path).read_text())["traceEvents"]
        names = [e for e in self.events if e["ph"] == "M"]
        self.processes = {e["pid"]: e["args"]["name"] for e in names if e["name"] == "process_name"}
        self.threads = {}
        for thread in (e for e in names if e["name"] == "thread_name"):
            rank = int(self.processes[thread["pid"]].split()[1])
            slices = [e for e in self.events if e["ph"] == "X" and e["tid"] == thread["tid"]]
            for event in slices:
                event["begin"] = round(1000 * event["ts"])
                event["end"] = event["begin"] + round(1000 * event["dur"])
            assert_nested(slices)
            self.threads[rank, thread["args"]["name"]] = slices

    def find(self, name, rank=0, thread="host", **args):
        named = (e for e in self.threads[rank, thread] if e["name"] == name)
        return [e for e in named if args.items() <= e["args"].items()]

    def steps(self, rank=0, thread="host"):
        """Without the empty ones of a replica that waits for rows."""
        return [step for step in self.find("Step", rank, thread) if step["args"]["tokens"]]

    def tokens(self, rank=0, thread="host"):
        return [step["args"]["tokens"] for step in self.steps(rank, thread)]

    def inside(self, step, rank=0, thread="host"):
        slices = self.threads[rank, thread]
        later = slices[slices.index(step) + 1 :]
        return Counter(e["name"] for e in later if e["begin"] < step["end"])


def assert_nested(slices):
    """Perfetto drops a slice that starts inside another and ends after it."""
    ends, last = [], 0
    for event in slices:
        assert last <= event["begin"] <= event["end"], event
        last = event["begin"]
        while ends and ends[-1] <= event["begin"] and ends[-1] < event["end"]:
            ends.pop()
        assert not ends or event["end"] <= ends[-1], event
        ends.append(event["end"])


def test_steps_hold_their_ops_and_the_results_are_the_same(llama):
    plain, traced = generate(llama, ROWS, *FLAGS), generate(llama, ROWS, *FLAGS, *TRACE)
    assert traced.data == plain.data
    assert (traced.record["job"], traced.record["command"]) == (
        plain.record["job"] | {"pins": traced.record["job"]["pins"]},
        plain.record["command"],
    )
    assert "trace     trace.json" in traced.stderr and "limit" not in traced.stderr
    timeline = Timeline()
    assert list(timeline.threads) == [(0, "host")]
    assert timeline.tokens() == STEP_TOKENS
    assert [e["args"]["tokens"] for e in timeline.events if e["ph"] == "C"].count(3) == 5
    for step in timeline.steps():
        assert (step["args"]["sequences"], step["args"]["logits"]) == (3, 3)
        ops = timeline.inside(step)
        assert (ops["Attention"], ops["Linear"], ops["Sample"]) == (LAYERS, 4 * LAYERS + 1, 1)
    config = json.loads((llama / "config.json").read_text())
    head = {"rows": 3, "inputs": config["hidden_size"], "outputs": config["vocab_size"]}
    assert len(timeline.find("Linear", **head)) == 6


@pytest.mark.parametrize("name", ["score", "lookahead", "decide"])
def test_the_scoring_commands_have_traces_too(llama, name):
    row = {"state": "a", "questions": QUESTIONS} if name == "decide" else {"prompt": "a b"}
    assert run_job(name, llama, [row], *TRACE).data == run_job(name, llama, [row]).data
    assert Timeline().find("Sample")


def test_collectives_have_their_bytes_on_every_rank(llama):
    job = generate(llama, ROWS, *FLAGS, *TRACE, "--tp", 2, "--pp", 2, ranks=4)
    assert job.data == generate(llama, ROWS, *FLAGS).data
    timeline = Timeline()
    places = [name.split(", ", 1)[1] for name in timeline.processes.values()]
    assert places == [f"stage {s}, tensor rank {t}" for s in (0, 1) for t in (0, 1)]
    token_bytes = 4 * json.loads((llama / "config.json").read_text())["hidden_size"]
    for rank in range(4):
        assert timeline.tokens(rank) == timeline.tokens(0)
        assert timeline.find("AllGather", rank, group="tensor", ranks=2)
        assert timeline.find("Broadcast", rank, group="tensor hosts")
        relayed = timeline.find("Send" if rank < 2 else "Receive", rank, group="pipeline")
        assert [e["args"]["bytes"] // token_bytes for e in relayed] == timeline.tokens(0)


def test_replicas_that_share_experts(tiny):
    generate(tiny / "mixtral", ROWS, *FLAGS, *TRACE, "--ep", 2, ranks=2)
    timeline = Timeline()
    assert sum(timeline.tokens(0) + timeline.tokens(1)) == sum(STEP_TOKENS)
    for rank in (0, 1):
        assert timeline.find("ExpertLinear", rank)
        assert timeline.find("Exchange", rank, group="experts")
        assert timeline.find("AllGather", rank, group="cohort leads")


def test_a_rank_needs_neither_the_folder_nor_the_clock_of_rank_0(llama):
    apart = ["unshare", "--time", "--monotonic", "86400", "--mount", "--fork"]
    apart += ["--map-root-user"] * (os.geteuid() != 0)
    if subprocess.run([*apart, "true"]).returncode != 0:
        cannot_run("another clock needs the right to make namespaces")
    Path("local").mkdir()
    job = ["generate", write_rows(ROWS), "--model", llama, *FLAGS, "--pp", 2]
    job += ["--trace", "local/trace.json"]
    hide = ["sh", "-c", 'mount -t tmpfs -o ro none local && exec "$@"', "-"]
    words = [*command(*job, ranks=1), ":", "-n", "1", *apart, *hide, *command(*job)]
    env = os.environ | NO_GPU | LOCAL_MPI | {"OMPI_MCA_smsc": "^cma"}
    done = subprocess.run(words, input="", capture_output=True, text=True, env=env, timeout=600)
    assert done.returncode == 0, done.stderr
    timeline = Timeline("local/trace.json")
    sent = timeline.find("Send", 0, group="pipeline")
    received = timeline.find("Receive", 1, group="pipeline")
    answered = timeline.find("Receive", 0, group="pipeline hosts")
    assert len(sent) == len(received) >= 6
    error = 20_000_000  # half a round trip, on a machine that is busy with other tests
    for send, receive in zip(sent, received, strict=True):
        assert send["begin"] - error < receive["end"] < answered[-1]["end"] + error


def test_a_long_job_keeps_its_first_ops_and_more_of_its_steps(llama):
    flags = [*FLAGS, "--max-new-tokens", 150, "--trace-limit", 200]
    job = generate(llama, ROWS, *flags, *TRACE)
    timeline = Timeline()
    assert len(timeline.threads[0, "host"]) == 200
    pattern = r"limit of 200 spans.* (\d+) steps it has the first (\d+), .* first (\d+);"
    ran, kept, whole = map(int, re.search(pattern, job.stderr).groups())
    steps = timeline.find("Step")
    assert ran >= 150 and kept == len(steps) > 50
    assert whole == sum("Download" in timeline.inside(step) for step in steps) > 0
    assert "--trace-limit has no effect" in generate(llama, ROWS, *flags).stderr


def test_a_stopped_job_has_a_trace_and_resumes_with_or_without(llama):
    job = ["generate", write_rows(ROWS), "out.jsonl", "--model", llama, *FLAGS]
    stop_after_rows([*job, *TRACE], 1)
    assert Timeline().tokens() == [4] + [1] * 5
    stop_after_rows(job, 2)
    chorus(*job, *TRACE)
    assert Timeline().tokens() == [6] + [1] * 5
    assert "--trace has no effect" in chorus(*job, *TRACE).stderr
    assert Timeline().tokens() == [6] + [1] * 5


@pytest.mark.parametrize(("sent", "ranks_left"), [(signal.SIGUSR1, 2), (signal.SIGSTOP, 1)])
def test_a_stop_keeps_all_ranks_and_a_lost_rank_leaves_rank_0(llama, sent, ranks_left):
    flags = ["--model", llama, *FLAGS, *TRACE, "--tp", 2, "--heartbeat-timeout", 3]
    hold = Hold(steps=10**9)  # which only keeps the heartbeats from expiring
    with running("generate", "-", "out.jsonl", *flags, ranks=2, env=hold.env) as job:
        job.stdin.write(json.dumps(ROWS[0]) + "\n")
        job.stdin.flush()
        wait_until(job, finished_places)
        ranks_of(job)[1].send_signal(sent)
        if sent == signal.SIGSTOP:
            hold.disarm()
        job.wait(timeout=60)
        assert ("only rank 0" in job.stderr.read()) == (ranks_left == 1)
    timeline = Timeline()
    assert len(timeline.processes) == ranks_left
    assert timeline.tokens(ranks_left - 1) == [4] + [1] * 5


@pytest.mark.parametrize(
    ("source", "name", "cause"),
    [
        ("in.jsonl", "./in.jsonl", "apart from INPUT and OUTPUT"),
        ("in.jsonl", "link", "apart from INPUT and OUTPUT"),
        ("in.jsonl", "out.jsonl", "apart from INPUT and OUTPUT"),
        ("in.jsonl", "out.jsonl.journal", "apart from INPUT and OUTPUT"),
        ("*.json*", "trace.json", "apart from INPUT and OUTPUT"),
        ("shards", "shards/trace.json", "apart from INPUT and OUTPUT"),
        ("in.jsonl", "job.yaml", "another flag names job.yaml"),
        ("in.jsonl", "shards/0.jsonl", "is no trace of chorus"),
        ("in.jsonl", "shards", "the name of a file"),
        ("in.jsonl", "-", "the name of a file"),
        ("in.jsonl", "in.jsonl/trace.json", "Not a directory"),
        ("in.jsonl", "/proc/trace.json", "cannot open"),
    ],
)
def test_a_bad_file_is_refused_before_the_job_starts(llama, source, name, cause):
    Path("shards").mkdir()
    Path("link").symlink_to(write_rows(ROWS))
    write_rows(ROWS, "shards/0.jsonl")
    Path("job.yaml").write_text(f"model: {llama}\n")
    before = sorted(Path().rglob("*"))
    done = chorus("generate", source, "out.jsonl", "--config", "job.yaml", "--trace", name, code=2)
    (line,) = done.stderr.splitlines()
    assert "--trace" in line and cause in line
    assert sorted(Path().rglob("*")) == before


def test_a_trace_that_does_not_fit_on_the_disk_spoils_nothing_else(llama):
    job = ["generate", write_rows(ROWS), "out.jsonl", "--model", llama, *FLAGS, *TRACE]
    done = chorus("--fsize=20000", CHORUS, *job, "--device", "cpu", program="prlimit")
    assert re.search("error: --trace: .*File too large", done.stderr)
    assert sorted(os.listdir()) == ["in.jsonl", "out.jsonl", "out.jsonl.run.json"]


def test_the_emulated_gpu_has_times_of_its_own_and_keeps_its_graphs(llama):
    job = generate(llama, ROWS, *CUDA, *FLAGS, *TRACE, **emulated())
    assert job.data == generate(llama, ROWS, *CUDA, *FLAGS, **emulated()).data
    timeline = Timeline()
    assert timeline.tokens(thread="device") == timeline.tokens() == STEP_TOKENS
    for thread, expected in [("host", 3), ("device", 2)]:  # the third step is captured
        insides = [timeline.inside(step, 0, thread) for step in timeline.steps(0, thread)]
        assert [ops["Attention"] for ops in insides] == [LAYERS] * expected + [0] * (6 - expected)
        assert [ops["Graph"] for ops in insides] == [1] * 6
    # The emulator runs a step's kernels only once the host waits, which is after it queued them.
    queued, ran = timeline.find("Attention")[0], timeline.find("Attention", thread="device")[0]
    assert queued["end"] < ran["begin"] < ran["end"] < timeline.find("Wait")[-1]["end"]


def test_without_graphs_the_emulated_gpus_time_every_op_and_collective(tiny):
    flags = [*CUDA, *FLAGS, *TRACE, "--no-cuda-graphs", "--tp", 2, "--ep", 2]
    flags += ["--inference-moe-token-dispatcher-type", "nvls"]
    generate(tiny / "mixtral", ROWS[:1], *flags, ranks=2, **emulated())
    timeline = Timeline()
    for rank in (0, 1):
        host, device = timeline.threads[rank, "host"], timeline.threads[rank, "device"]
        queued = [
            e for e in host if e["cat"] != "wait" and "hosts" not in e["args"].get("group", "")
        ]
        assert [(e["name"], e["args"]) for e in device] == [(e["name"], e["args"]) for e in queued]
        assert timeline.find("AllReduce", rank, "device", group="tensor")


def test_a_profiler_sees_nvtx_ranges_without_any_flag(llama):
    need_cuda_build()
    logger = built("chorus_nvtx_logger").with_name("libchorus_nvtx_logger.so")
    profiler = {"NVTX_INJECTION64_PATH": str(logger)}
    job = ["generate", write_rows(ROWS), "out.jsonl", "--model", llama, *CUDA, *FLAGS]
    lines = chorus(*job, **emulated(env=profiler)).stdout.splitlines()
    assert lines.count("pop") == len(lines) / 2
    own = lines[lines.index("push Step 19") :]  # after the self-check
    # The prompts' step is padded to the size of a graph.
    assert (own.count("push Step 3"), own.count("push Attention 32")) == (5, LAYERS)
