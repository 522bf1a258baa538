"""Runs the blocks of docs/recipes.md. Those for Slurm and the server are in their own tests."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from support.cli import CHORUS, NO_GPU, chat, chorus, read_rows, run_job, write_rows
from support.fake_hub import FakeHub
from support.machine import ROOT

ON_SLURM = "Run a Megatron checkpoint on Slurm"


def recipe(title, **variables):
    """A section's code blocks. `variables` take the place of the first, which sets them."""
    section = (ROOT / "docs/recipes.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    (_, defaults), *blocks = re.findall(r"^```(sh|python)\n(.*?)^```$", section, re.M | re.S)
    assert set(re.findall(r"^(\w+)=", defaults, re.M)) == set(variables)
    start = f"PATH={shlex.quote(str(CHORUS.parent))}:$PATH\n"
    start += "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in variables.items())
    return [start + code if language == "sh" else code for language, code in blocks]


def bash(script, **env):
    env = os.environ | NO_GPU | env
    done = subprocess.run(
        ["bash", "-euc", script], capture_output=True, text=True, timeout=600, env=env
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def local_dataset(subset, split, rows):
    """A folder that is laid out as the recipes' datasets are on the Hub."""
    Path("source", subset).mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), f"source/{subset}/{split}-00000-of-00001.parquet")
    files = [{"split": split, "path": f"{subset}/{split}-*"}]
    configs = json.dumps([{"config_name": subset, "data_files": files}])
    Path("source/README.md").write_text(f"---\nconfigs: {configs}\n---\n")
    return "source"


def megatron_recipe(model, nodes, gpus):
    """The Slurm recipe's blocks, for a checkpoint of `model`."""
    chorus("convert", "--model", model, "--output", "my-run", "--pp", 2)
    files = {"CHECKPOINT": "my-run", "TOKENIZER": model / "tokenizer.json"}
    return recipe(ON_SLURM, **files, SCRIPTS=ROOT / "slurm", NODES=nodes, GPUS=gpus, NEW_TOKENS=8)


def test_a_synthetic_dataset(llama, tmp_path, monkeypatch):
    import datasets  # not at the top, so that test_slurm.py does without it

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    # So many end tokens that some solutions end by themselves, and others at the length limit.
    model = Path(shutil.copytree(llama, "model"))
    settings = {"eos_token_id": list(range(2, 100)), "min_new_tokens": 2}
    (model / "generation_config.json").write_text(json.dumps(settings))

    problems = [{"question": f"What is {i} + {i}?", "answer": f"#### {2 * i}"} for i in range(4)]
    source = local_dataset("main", "train", problems)
    variables = {"MODEL": model, "JUDGE": llama, "DATASET": source, "REPO": "user/out"}
    solve, judge, keep = recipe("Make a synthetic dataset", **variables, NEW_TOKENS=6)

    bash(solve.replace("--max-samples 100", "--max-samples 2"))
    bash(solve.replace("--max-samples 100", ""))
    assert json.loads(Path("solutions.run.json").read_text())["resumed_rows"] == 8

    hub = FakeHub(dataset="user/out")
    env = {f"HF_HUB_DISABLE_{name}": "1" for name in ["XET", "TELEMETRY", "UPDATE_CHECK"]}
    env |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": "hf_none"}
    env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # for the hf command
    for name in [name for name in os.environ if name.startswith("HF_")]:
        monkeypatch.delenv(name)
    try:
        bash(judge, **env)
    finally:
        hub.close()
    shard = pa.BufferReader(hub.files["main/train-00000-of-00001.parquet"])
    rows = pq.read_table(shard).to_pylist()
    assert hub.private
    assert [row["question"] for row in rows] == [p["question"] for p in problems for _ in range(4)]
    assert len({row["solution"] for row in rows}) > len(problems)

    exec(keep, names := {})
    ended = [row for row in rows if row["solution_meta"]["finish_reason"] == "eos"]
    accepted = [row for row in ended if row["verdict"]["correct"]["noul"] > 0.5]
    assert names["kept"].to_list() == accepted and 0 < len(accepted) < len(ended) < len(rows)


def test_a_typed_table(llama, capsys):
    Path("reviews.csv").write_text('review\nA fine kettle.\n"Late, and broken."\n')
    schema, extract, use = recipe("Extract a typed table", MODEL=llama, INPUT="reviews.csv")
    exec(schema, model := {"__name__": "recipe"})
    bash(extract)
    exec(use, {})
    rows = pq.read_table("reviews.parquet").to_pylist()
    reviews = [model["Review"].model_validate_json(row["response"]) for row in rows]
    assert [row["response_parsed"] for row in rows] == [review.model_dump() for review in reviews]
    assert capsys.readouterr().out == f"mean stars: {sum(review.stars for review in reviews) / 2}\n"


def test_tool_call_data(llama, tmp_path, monkeypatch):
    import datasets
    from support.structured import with_template

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    write_rows([{"request": f"Will it rain in {city}?"} for city in ["Oslo", "Lima"]])
    model = with_template(llama, "qwen3_instruct_2507")
    generate, load = recipe("Make tool-call data", MODEL=model, INPUT="in.jsonl")
    bash(generate)
    exec(load, names := {})
    assert names["train"].column_names == ["messages", "tools"] and len(names["train"]) == 2
    for row in names["train"]:
        (call,) = row["messages"][-1]["tool_calls"]
        assert call["function"]["arguments"]["days"] in range(1, 8)
        assert row["tools"] == json.loads(Path("tools.json").read_text())


def test_a_conversation(llama):
    write_rows([{"question": "Why is the sky blue?", "audience": "a child"}])
    title = "Hold a conversation of three turns"
    (turns,) = recipe(title, MODEL=llama, INPUT="in.jsonl", NEW_TOKENS=4)
    bash(turns)
    (row,) = read_rows("turn3.jsonl")
    said = [row["question"], row["first"], "Explain that to a child.", row["second"]]
    said += ["Sum it up in one sentence.", row["third"]]
    assert row["third_messages"] == chat(*said)["messages"]


def test_an_evaluation(llama, capsys):
    choices = ["the name", "a model", "is not", "of it"]
    questions = [f"Which is number {i}?" for i in range(4)]
    spelled_out = [
        {"prompt": f"Question: {question}\nAnswer:", "choices": [f" {c}" for c in choices]}
        for question in questions
    ]
    expected = run_job("score", llama, spelled_out).responses
    rows = [
        {"question": question, "choices": choices, "answer": score["best"]}
        for question, score in zip(questions, expected, strict=True)
    ]
    rows[0]["answer"] = (rows[0]["answer"] + 1) % 4

    source = local_dataset("all", "test", rows)
    score, count = recipe("Evaluate a model on multiple choice", MODEL=llama, DATASET=source)
    bash(score)
    exec(count, names := {})
    assert [row["score"] for row in names["rows"]] == expected
    assert capsys.readouterr().out == "accuracy 75.0% (3 of 4)\n"


def test_a_plan_for_a_megatron_checkpoint(llama):
    write_rows(["Once upon a time"], "prompts.jsonl")
    plan, *_ = megatron_recipe(llama, nodes=2, gpus=8)
    shown = bash(plan)
    assert "my-run/iter_0000000" in shown and "16 x H100 SXM on 2 nodes" in shown
    assert "chorus generate prompts.jsonl answers.jsonl --config job.yaml --tp " in shown
