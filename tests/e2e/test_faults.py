"""Kills, damage, a full disk and rival jobs lose no row that reached the journal."""

import contextlib
import json
import os
import random
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from support.cases import SAMPLED, SETTINGS
from support.cli import NO_GPU, chorus, command, token_rows, write_rows
from support.jobs import (
    FIRST_LINE,
    JOURNAL,
    LOCK,
    PATIENCE_SECONDS,
    ROW,
    Hold,
    errors_in,
    finished_places,
    frames,
    ranks_of,
    run_record,
    running,
    status,
    wait_until,
)
from support.machine import ROOT

OUT = Path("out.jsonl")
LAYOUTS = [
    (None, []),
    (None, ["--engine", "static", "--no-prefix-cache"]),
    (2, []),
    (2, ["--tp", 2]),
    (2, ["--pp", 2]),
    (2, ["--ep", 2]),
    (3, ["--block-size-tokens", 5]),
    (4, ["--tp", 2, "--ep", 2, "--sequence-parallel"]),
]


def journal_size():
    return JOURNAL.stat().st_size if JOURNAL.exists() else 0


def wait_until_gone(processes):
    """Ranks outlive their launcher by a second."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, "a rank is left running"
                time.sleep(0.02)


def kill_at_random(job, ranks, hold, rng):
    """A fifth of the kills come while the job starts, and the others while it writes rows."""
    if rng.random() < 0.2:
        time.sleep(rng.uniform(0, 0.5 if ranks else 0.05))
    else:
        size = journal_size() + rng.randrange(500, 8000)
        wait_until(job, lambda: journal_size() >= size or hold.held())
    choice = rng.choice(["launcher", "first", "other"]), rng.randrange(1, ranks or 2)
    with contextlib.suppress(psutil.NoSuchProcess):
        launcher = psutil.Process(job.pid)
        launcher.suspend()  # so that it starts no rank that the test doesn't know of
        processes = launcher.children(True)
        victim = launcher
        if choice[0] != "launcher" and ranks and len(started := ranks_of(job)) == ranks:
            victim = started[0 if choice[0] == "first" else choice[1]]
        victim.kill()
        with contextlib.suppress(psutil.NoSuchProcess):
            launcher.resume()
        wait_until_gone(processes)
        job.communicate(timeout=60)


@pytest.mark.slow("kills")
def test_fifty_kills_on_changing_layouts(tiny):
    rng = random.Random(0)
    prompts = token_rows([rng.randint(1, 30) for _ in range(2500)], prefix=20)
    rows = [prompt | {"sampling": rng.choice(SETTINGS)} for prompt in prompts]
    flags = ["--model", tiny / "qwen3_5_moe", "--max-new-tokens", 12, "--return-log-probs"]
    job = ["generate", write_rows(rows), OUT, *flags, "--threads", 1]
    chorus(*job[:2], "undisturbed.jsonl", *job[3:])

    layout, finished = None, []
    for _ in range(50):
        layout = rng.choice([other for other in LAYOUTS if other != layout])
        ranks, flags = layout
        flags = [*flags, "--max-batch-size", rng.randint(1, 6)]
        hold = Hold(steps=150)  # so that the job cannot finish, however late the kills come
        with running(*job, *flags, ranks=ranks, env=hold.env) as run:
            kill_at_random(run, ranks, hold, rng)
        assert run.returncode not in (0, 2) and not OUT.exists()
        earlier, finished = finished, finished_places()
        assert finished[: len(earlier)] == earlier and len(set(finished)) == len(finished)

    status(code=75)
    chorus(*job)
    record = run_record()
    assert OUT.read_bytes() == Path("undisturbed.jsonl").read_bytes()
    assert record["resumed_rows"] == len(finished) > 50
    assert record["layout"]["rows_by_replica"] == [record["rows"] - len(finished)]


def test_ranks_stop_when_what_started_them_is_gone(llama):
    rows = token_rows([5] * 20_000)
    job = command("generate", write_rows(rows), OUT, "--model", llama, "--max-new-tokens", 500)
    # mpirun lives on, so MPI notices nothing.
    parent = f'("$@" & until [ -e {JOURNAL} ]; do sleep 0.1; done); sleep 100'
    with running("-c", parent, "-", *job, "--device", "cpu", ranks=2, program="bash") as run:
        wait_until(run, JOURNAL.exists)
        wait_until(run, lambda: "stopped: the launcher's end" in status(code=75))


STORED = ROOT / "tests/fixtures/journal_v1"
STORED_JOB = ["generate", STORED / "in.jsonl", OUT, "--model", STORED.parent / "checkpoint_v1/hf"]
STORED_JOB += ["--top-n-logprobs", 1, "--temperature", 1, "--ignore-eos", "--return-token-ids"]


def resume_from(journal):
    for path in Path().glob("out.jsonl*"):
        path.unlink()
    if journal is not None:
        JOURNAL.write_bytes(journal)
    words = command(*STORED_JOB, "--threads", 1)
    return subprocess.run(
        words, capture_output=True, text=True, timeout=60, env=os.environ | NO_GPU
    )


def rows_without_first_spaces(**options):
    """The stored rows have none before a response or a token, and a new job's have."""
    lines = re.sub('("response"|"token"):" ', r'\1:"', OUT.read_text()).splitlines()
    return [json.loads(line, **options) for line in lines]


def rounded_rows():
    """Another release may round a log-probability differently than the stored rows do."""
    return rows_without_first_spaces(parse_float=lambda text: pytest.approx(float(text), abs=1e-4))


def test_version_1_of_the_journal_goes_on():
    assert resume_from(None).returncode == 0
    expected = rounded_rows()
    done = resume_from((STORED / JOURNAL).read_bytes())
    assert "resumed   3 finished rows and 1 partial one" in done.stderr
    assert rows_without_first_spaces() == expected and run_record()["resumed_tokens"] > 0


def test_a_cut_or_flipped_journal_gives_the_right_output_or_a_refusal():
    """Tries each part of each frame, and with CHORUS_EVERY_BYTE set, every byte."""
    resume_from(None)
    expected = rounded_rows()
    whole, parts = (STORED / JOURNAL).read_bytes(), list(frames(STORED / JOURNAL))
    rng = random.Random(0)
    places = {0, len(FIRST_LINE) - 2}
    for frame in parts:
        places |= {frame.begin + at for at in (0, 4, 8, 12)}
        places |= {rng.randrange(frame.begin + 16, frame.end), frame.end - 1}
    rows = [frame for frame in parts if frame.kind == ROW]

    for at in range(len(whole)) if os.environ.get("CHORUS_EVERY_BYTE") else sorted(places):
        flipped = whole[:at] + bytes([whole[at] ^ rng.randrange(1, 256)]) + whole[at + 1 :]
        for journal, kept in [
            (whole[:at], sum(row.end <= at for row in rows)),
            (flipped, sum(not row.begin <= at < row.end for row in rows)),
        ]:
            done = resume_from(journal)
            if at < parts[0].end:
                (error,) = errors_in(done.stderr)
                assert done.returncode == 2 and "damaged" in error and "--overwrite" in error
                assert JOURNAL.read_bytes() == journal
                continue
            assert done.returncode == 0, (at, done.stderr)
            assert rows_without_first_spaces() == expected, at
            assert run_record()["resumed_rows"] == kept
            unnoticed = len(journal) in [frame.end for frame in parts[:-1]]
            assert unnoticed or "computed again" in done.stderr


def test_a_full_disk(llama):
    """A limit on the size of files stands in for it, as that needs no privileges."""
    job = ["generate", write_rows(token_rows([5] * 300)), OUT, "--model", llama, *SAMPLED]
    chorus(*job[:2], "undisturbed.jsonl", *job[3:])
    finished = 0
    for size in (20_000, 50_000):
        done = subprocess.run(
            command(*job, "--max-batch-size", 8),
            capture_output=True,
            text=True,
            timeout=60,
            env=os.environ | NO_GPU,
            preexec_fn=lambda size=size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        )
        (error,) = errors_in(done.stderr)
        assert done.returncode == 1 and "cannot write out.jsonl.journal: File too large" in error
        assert len(finished_places()) > finished and "failed: cannot write" in status(code=1)
        finished = len(finished_places())
    chorus(*job)
    assert OUT.read_bytes() == Path("undisturbed.jsonl").read_bytes()
    assert run_record()["resumed_rows"] == finished


@contextlib.contextmanager
def holding_the_output(llama):
    with running("generate", "-", OUT, "--model", llama) as job:
        job.stdin.write("One\n")
        job.stdin.flush()
        wait_until(job, finished_places)
        yield job


def test_a_second_job_is_refused_while_the_first_lives(llama):
    second = ["generate", write_rows(["One", "Two"]), OUT, "--model", llama]
    with holding_the_output(llama) as first:
        assert f"process {first.pid} on " in chorus(*second, "--overwrite", code=2).stderr
        first.kill()
    chorus(*second)
    assert run_record()["resumed_rows"] == 1 and not LOCK.exists()


def test_a_job_on_another_node_with_locks_of_its_own(llama):
    second = ["generate", write_rows(["One", "Two"]), OUT, "--model", llama]
    with holding_the_output(llama) as first:
        first.send_signal(signal.SIGSTOP)
        try:
            # The test now plays that node: a file that changes, and no flock that this one can see.
            note = json.loads(LOCK.read_text()) | {"host": "node7"}
            LOCK.unlink()
            LOCK.write_text(json.dumps(note))
            assert f"running, as process {first.pid} on node7" in status(code=75)
            with running(*second) as refused, LOCK.open("r+") as lock:
                while refused.poll() is None:
                    note["renewals"] += 1
                    os.pwrite(lock.fileno(), json.dumps(note).encode(), 0)
                    time.sleep(0.2)
                assert refused.returncode == 2 and "on node7 holds" in refused.stderr.read()

            assert "counts as dead after 15 s" in chorus(*second).stderr
            written = OUT.read_bytes()
        finally:
            first.send_signal(signal.SIGCONT)
        stderr = first.communicate("Three\n", timeout=60)[1]
    assert first.returncode == 1 and "lost its lock" in stderr
    assert OUT.read_bytes() == written and run_record()["resumed_rows"] == 1
    assert sorted(path.name for path in Path().glob("out*")) == ["out.jsonl", "out.jsonl.run.json"]
