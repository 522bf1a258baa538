"""What score, lookahead and decide share: right figures, the same bytes, tables and resuming."""

import itertools
import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest
from support.cli import NO_GPU, chorus, command, read_rows, run_job, token_rows, write_rows
from support.emulator import CUDA, emulated
from support.jobs import export, finished_places, run_record, running, stop_after_steps, wait_until
from support.machine import ROOT, hub_model
from support.matrix import with_quick
from support.models import SMOLLM
from support.scoring import JOBS, QUESTIONS, Reference

FAMILIES = ["llama", "qwen3_moe", "qwen3_5"]
LAYOUTS = [
    (None, ["--max-batch-size", 1, "--no-prefix-cache"]),
    (None, ["--max-batch-tokens", 2, "--block-size-tokens", 5]),  # fewer than a question's labels
    (None, ["--engine", "static", "--max-batch-size", 3, "--no-enable-chunked-prefill"]),
    (4, ["--tp", 2, "--pp", 2, "--max-batch-tokens", 17]),
]


def check_figures(model, names, dtype, *flags, **options):
    reference = Reference(model)
    for name in names:
        rows, own_flags = JOBS[name]
        job = run_job(name, model, rows, *own_flags, "--dtype", dtype, *flags, **options)
        reference.errors.clear()
        getattr(reference, name)(job, exact=dtype == "fp32")
        reference.assert_within(dtype)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_figure_agrees_with_transformers(tiny, family):
    check_figures(tiny / family, JOBS, "fp32")


@pytest.mark.slow("real-models")
def test_a_real_model_agrees_with_transformers():
    check_figures(hub_model(SMOLLM, weights=True), JOBS, "fp32")


def test_experts_in_bf16(tiny):
    check_figures(tiny / "qwen3_moe", JOBS, "bf16")


@pytest.mark.parametrize("name", JOBS)
def test_the_emulated_gpu(llama, name):
    rows, flags = JOBS[name]
    if name == "score":
        rows = [{"prompt": "a", "choices": ["b", "c", "d e f"]}]
    elif name == "decide":
        Path("short.jinja").write_text("{{ instructions }}")
        flags = [*flags, "--prompt-template", "short.jinja"]
    job = run_job(name, llama, rows[1:2] or rows, *flags, *CUDA, "--dtype", "fp32", **emulated())
    reference = Reference(llama)
    getattr(reference, name)(job, exact=True)
    reference.assert_within("fp32")


@pytest.mark.parametrize(
    ("family", "name"),
    with_quick([*itertools.product(FAMILIES, JOBS)], *zip(FAMILIES, JOBS, strict=True)),
)
def test_the_same_bytes_alone_in_a_batch_and_on_every_layout(tiny, family, name):
    rows, flags = JOBS[name]
    base = run_job(name, tiny / family, rows, *flags)
    assert base.record["cached_prompt_tokens"] > 0
    replicas = (2, ["--ep", 2] if "moe" in family else [])
    for ranks, layout in [*LAYOUTS, replicas]:
        job = run_job(name, tiny / family, rows, *flags, *layout, ranks=ranks)
        assert job.data == base.data, layout


@pytest.mark.parametrize("family", ["llama", "qwen3_5"])
def test_a_context_is_computed_once(tiny, family):
    context = token_rows([193])[0]
    shared = {"prompt": "import re\n" * 40}
    jobs = [
        ("score", context | {"choices": ["one two", "three", "four five"]}),
        ("score", context | {"choices": list("abcdefgh")}),
        ("lookahead", context),
    ]
    for name, row in jobs:
        record = run_job(name, tiny / family, [row]).record
        assert 193 <= record["prompt_tokens"] - record["cached_prompt_tokens"] < 193 + 24
    job = run_job("decide", tiny / family, [{"state": shared["prompt"], "questions": QUESTIONS}])
    state = run_job("score", tiny / family, [shared]).responses[0]["num_tokens"]
    assert job.record["cached_prompt_tokens"] >= (len(QUESTIONS) - 1) * (state - 15)


@pytest.mark.parametrize("name", JOBS)
def test_a_job_is_stopped_exported_and_resumed(llama, name):
    rows, flags = JOBS[name]
    rows = [row | {"sampling": {"n": 3}} for row in [*rows, *rows]]  # which only generate reads
    whole = run_job(name, llama, rows, *flags)
    for path in Path().glob("out.*"):
        path.unlink()
    arguments = ["out.jsonl", "--model", llama, *flags]
    with running(name, "-", *arguments) as job:
        job.stdin.writelines(json.dumps(row) + "\n" for row in rows[:2])
        job.stdin.flush()
        wait_until(job, lambda: len(finished_places()) == 2)
        job.terminate()
        assert job.wait(timeout=60) == 75
    assert export() == whole.rows[:2]
    other = "lookahead" if name == "score" else "score"
    refusal = chorus(other, write_rows(["a"], "a.txt"), *arguments[:3], code=2).stderr
    assert f"made by chorus {name}" in refusal
    chorus(name, "in.jsonl", *arguments, "--tp", 2, ranks=2)
    assert Path("out.jsonl").read_bytes() == whole.data and run_record()["resumed_rows"] == 2


def test_an_export_has_unfinished_rows(llama):
    rows = [row | {"choices": ["a b", "c"]} for row in token_rows([1500] * 60)]
    job = ["score", write_rows(rows), "out.jsonl", "--model", llama, "--threads", 1]
    stop_after_steps(10, job)
    assert finished_places() and 59 not in finished_places()
    exported = export()
    assert [row["score_meta"]["index"] for row in exported] == list(range(60))
    assert exported[-1]["score_meta"]["finish_reason"] == "interrupted"
    assert exported[-1]["score"] == {"choices": None, "best": None}


@pytest.mark.parametrize("name", JOBS)
def test_a_dataset_with_a_bad_row(llama, name):
    good = JOBS[name][0][0]
    job = run_job(name, llama, [good, '{"cut', good], *JOBS[name][1], code=3)
    assert job.meta("finish_reason") == ["length", "error", "length"]
    assert "in.jsonl line 2" in job.meta("error")[1]
    chorus(name, "in.jsonl", "folder/", "--model", llama, *JOBS[name][1], code=3)
    table = datasets.load_dataset("folder", split="train", cache_dir="cache")
    assert list(table[job.column]) == [None if r == {} else r for r in job.responses]
    assert f"chorus {name} in.jsonl" in Path("folder/README.md").read_text()


def test_one_config_serves_every_command(llama):
    Path("c.yaml").write_text(f"model: {llama}\ntemperature: 0.5\nbranches: 2\nper-token: true\n")
    chorus("lookahead", "--config", "c.yaml", "--prompt", "a", "--output", "out.jsonl")
    assert len(read_rows("out.jsonl")[0]["lookahead"]) == 2
    assert "no use for branches" in chorus("generate", "--config", "c.yaml").stderr
    assert "has no flag --seed" in chorus("score", "--seed", 1, code=2).stderr


@pytest.mark.parametrize("name", JOBS)
def test_a_terminal_gets_text_and_a_pipe_gets_json(llama, name):
    row = {"prompt": "a\x1b[2Jb", "state": "s", "questions": {"\x1b[2J": QUESTIONS["mood"]}}
    arguments = [name, write_rows([row]), "--model", llama]
    assert json.loads(chorus(*arguments).stdout)["prompt"] == row["prompt"]
    ours, theirs = pty.openpty()
    env = os.environ | NO_GPU | {"NO_COLOR": ""}
    subprocess.run(command(*arguments), stdout=theirs, env=env, check=True, timeout=60)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert shown.startswith("row 0") and "\x1b[2J" not in shown
    assert ("\x1b[38;5;16;48;5;" in shown) == (name == "score")


def test_version_1_of_a_finished_table_is_known_and_retried():
    fixtures = ROOT / "tests/fixtures"
    shutil.copytree(fixtures / "table_v1", ".", dirs_exist_ok=True)
    stored = pq.read_table("out.parquet").to_pylist()
    job = [
        "score",
        "in.csv",
        "out.parquet",
        "--model",
        fixtures / "checkpoint_v1/hf",
        "--per-token",
    ]
    assert "finished  already" in chorus(*job, code=3).stderr
    assert "resumed   2 finished rows" in chorus(*job, "--retry-errors", code=3).stderr
    for row in stored:
        if row["score_meta"]["finish_reason"] == "error":  # where that release had zeros
            row["score"] = dict.fromkeys(row["score"])
    assert pq.read_table("out.parquet").to_pylist() == stored
