"""Signals and the time limit stop a job, and `chorus status` shows what it has."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest
from support.cases import SAMPLED
from support.cli import chorus, generate, read_rows, token_rows, write_rows
from support.jobs import (
    LOCK,
    PROGRESS,
    errors_in,
    export,
    finished_places,
    frames,
    held,
    run_record,
    running,
    status,
    stop_after_rows,
    stop_after_steps,
    wait_until,
)
from support.machine import ROOT
from support.models import copy_model

# Far more than any machine finishes before the test stops it.
ENDLESS = ["--config-overrides", '{"max_position_embeddings": 1000000}', "--ignore-eos"]
ENDLESS += ["--max-new-tokens", 900_000, "--max-batch-size", 2, "--threads", 1]
# It ends at once. With a lower limit of tokens, it would start after the endless ones.
SHORT = {"prompt": "Short", "sampling": {"ignore_eos": False, "termination_id": list(range(521))}}


def reasons(rows):
    return [row["response_meta"]["finish_reason"] for row in rows]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("ranks", [None, 2])
def test_signals(llama, stop, ranks):
    rows = write_rows([SHORT, "Long", "Long", "Long", "Long"])
    arguments = ["generate", rows, "out.jsonl", "--model", llama, *ENDLESS]
    with held(5, *arguments, ranks=ranks, replicas=ranks or 1) as (job, _):
        wait_until(job, finished_places)
        assert "state     running, as process" in status(code=75)
        children = psutil.Process(job.pid).children(True)
        job.send_signal(stop)
        stderr = job.communicate(timeout=60)[1]
    assert not psutil.wait_procs(children, timeout=30)[1]
    shown = status(code=75)
    assert "state     stopped: " in shown and "rows      1 of 5 (20%): 1 eos" in shown
    # After the other two, mpirun kills its ranks within a second and has a code of its own.
    if ranks is None or stop == signal.SIGUSR1:
        assert job.returncode == 75 and f"stopped   by {stop.name}" in stderr
        assert not errors_in(stderr) and "partial   " in shown


def test_progress_counts_the_tokens_of_unfinished_rows(llama):
    job = ["generate", write_rows(token_rows([3] * 30)), "out.jsonl", "--model", llama]
    stop_after_steps(50, [*job, "--max-new-tokens", 100, "--ignore-eos", "--no-speculate"])
    state = json.loads(chorus("status", "out.jsonl", "--json", code=75).stdout)
    assert (state["state"], state["rows"], state["total_rows"]) == ("stopped", 0, 30)
    assert state["partial_tokens"] == 30 * 50 and state["progress"] == pytest.approx(0.5)
    assert "0 of 30 (50%)" in status(code=75)


def test_the_time_limit_without_an_output(llama):
    job = ["generate", write_rows(["Long", SHORT, "Long", "Unstarted"]), "--model", llama, *ENDLESS]

    def output_at_the_limit(*flags):
        with held(30, *job, *flags) as (run, hold):
            hold.disarm()
            stdout = run.communicate(timeout=60)[0]
        assert run.returncode == 75
        return stdout

    banner = output_at_the_limit("--time-limit", "0:01")
    piped = output_at_the_limit("--output", "-", "--return-token-ids", "--time-limit", "1s")
    rows = [json.loads(line) for line in piped.split("\n")[:-1]]
    assert reasons(rows) == ["interrupted", "eos", "interrupted"]
    ids = rows[0]["response_meta"]["generated_token_ids"][:20]
    whole = generate(llama, ["Long"], *ENDLESS, "--max-new-tokens", 20, "--return-token-ids")
    assert [ids] == whole.meta("generated_token_ids")
    assert banner.startswith("======== GENERATED") and banner.endswith("=" * 39 + "\n")
    assert "[0] Finish reason: interrupted" in banner and "[1] Finish reason" not in banner


def test_a_stop_before_the_first_row(llama):
    model = copy_model(llama)
    (model / "config.json").rename("config.json")
    os.mkfifo(model / "config.json")  # which holds the job up
    job = ["generate", write_rows(["Hi"]), "out.jsonl", "--model", model]
    assert "there is no job" in chorus("status", "out.jsonl", code=2).stderr
    with running(*job) as first:
        wait_until(first, LOCK.exists)
        first.send_signal(signal.SIGUSR1)
        assert first.wait(timeout=60) == 75
    assert "rows      none yet" in status(code=75)
    Path("config.json").replace(model / "config.json")
    chorus(*job)
    assert "finished, with exit code 0" in status(code=0)


def test_an_old_output_does_not_pass_for_that_of_a_failed_job(llama):
    generate(llama, ["Hi"])
    model = copy_model(llama)
    (model / "model.safetensors").unlink()
    chorus("generate", "in.jsonl", "out.jsonl", "--model", model, "--overwrite", code=1)
    assert "failed: " in status(code=1)


def test_a_stop_does_not_wait_for_a_blocked_output(llama):
    rows = write_rows(token_rows([100] * 2000))
    flags = ["--model", llama, "--max-new-tokens", 0, "--top-n-logprobs", 20, "--time-limit", 1]
    with running("generate", rows, "-", *flags) as job:
        assert job.wait(timeout=60) == 75


def test_export_of_a_running_job(llama):
    flags = ["--model", llama, *ENDLESS, *SAMPLED, "--return-token-ids", "--output-column", "out"]
    rows = write_rows([{"id": 1, "prompt": "Long"}, SHORT, "Long", "Unstarted"])
    job = ["generate", rows, "out.jsonl", *flags, "--top-n-logprobs", 1]
    with running(*job) as first:
        wait_until(first, lambda: {f.place for f in frames() if f.kind == PROGRESS} >= {0, 2})
        chorus("status", "out.jsonl", "--export", "so_far.jsonl", code=75)
        first.kill()
    assert "was killed" in status(code=75)
    exported = read_rows("so_far.jsonl")
    metas = [row["out_meta"] for row in exported]
    assert [m["finish_reason"] for m in metas] == ["interrupted", "eos", *["interrupted"] * 2]
    assert exported[3]["prompt"] == "Unstarted" and metas[3]["generated_tokens"] == 0
    assert len({tuple(meta) for meta in metas}) == 1

    # An interrupted row is the row that a shorter limit gives.
    limit = ["--max-samples", 1, "--max-new-tokens", metas[0]["generated_tokens"]]
    shorter = json.loads(chorus(*job[:2], "-", *job[3:], *limit).stdout)
    shorter["out_meta"]["finish_reason"] = "interrupted"
    assert exported[0] == shorter

    for target, message in [
        ("so_far.jsonl", "exists"),
        ("out.jsonl", "another name"),
        (rows, "input"),
    ]:
        assert message in chorus("status", "out.jsonl", "--export", target, code=2).stderr
    write_rows(["Changed"])
    done = chorus("status", "out.jsonl", "--export", "so_far.jsonl", "--overwrite", code=75)
    assert "in.jsonl has changed" in done.stderr
    assert [row["out_meta"]["index"] for row in read_rows("so_far.jsonl")] == [0, 1, 2]


def test_export_after_a_pipe_and_after_the_end(llama):
    job = ["generate", write_rows(["One", "Two", "Three"]), "out.jsonl", "--model", llama]
    stop_after_rows(job, 2)
    so_far = export()
    chorus(*job)
    assert export(code=0) == read_rows("out.jsonl") and so_far == read_rows("out.jsonl")[:2]
    assert f"{run_record()['generated_tokens']} generated" in status(code=0)


def test_status_of_what_an_earlier_release_wrote():
    done = chorus("status", ROOT / "tests/fixtures/v1/output.jsonl")
    assert "finished, with exit code 0" in done.stdout and "1 of 1" in done.stdout
    Path("out.jsonl").write_text("{}\n")
    assert "no job's output" in chorus("status", "out.jsonl", code=2).stderr
    Path("out.jsonl.run.json").write_text('{"format_version": 1, "exit_code": "x"}')
    assert "not the record of a job" in chorus("status", "out.jsonl", code=2).stderr
