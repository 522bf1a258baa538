"""Programs that people already use, unmodified, against chorus serve."""

import json
import os
import re
import socket
import sys
from pathlib import Path

import lm_eval
import pytest
from lm_eval.tasks import TaskManager
from support.cli import chat, generate, read_rows, write_rows
from support.machine import ROOT
from support.server import serve
from test_recipes import bash, recipe

QUESTIONS = ["What is the name of", "The model is", "Which of these is not", "It was a"]
CHOICES = ["the name", "a model", "is not"]
KINDS = {
    "multiple_choice": {"doc_to_choice": "choices", "doc_to_target": "label"},
    "loglikelihood": {"doc_to_target": " a model"},
    "loglikelihood_rolling": {"doc_to_text": "", "doc_to_target": "question"},
    "generate_until": {
        "doc_to_target": "a model",
        "generation_kwargs": {"until": ["ee"], "max_gen_toks": 12, "do_sample": False},
    },
}


@pytest.fixture
def tasks(tmp_path):
    """A task of lm-eval for each of its kinds of request."""
    rows = [{"question": q, "choices": CHOICES, "label": i % 3} for i, q in enumerate(QUESTIONS)]
    data = {"data_files": {"test": write_rows(rows)}, "cache_dir": str(tmp_path / "cache")}
    common = {"dataset_path": "json", "dataset_kwargs": data, "test_split": "test"}
    Path("tasks").mkdir()
    for kind, settings in KINDS.items():
        task = common | {"task": kind, "output_type": kind, "doc_to_text": "question"} | settings
        Path(f"tasks/{kind}.yaml").write_text(json.dumps(task))
    return TaskManager(include_path="tasks", include_defaults=False)


def evaluate(tasks, kinds, back_end, arguments, **options):
    arguments |= {"max_length": 256}
    return lm_eval.simple_evaluate(
        back_end, arguments, kinds, task_manager=tasks, bootstrap_iters=0, **options
    )


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def assert_same_evaluation(ours, theirs):
    for kind, samples in theirs["samples"].items():
        expected = leaves([sample["filtered_resps"] for sample in samples])
        got = leaves([sample["filtered_resps"] for sample in ours["samples"][kind]])
        assert len(got) >= len(QUESTIONS) and got == pytest.approx(expected, abs=1e-3)
        figures = {name: x for name, x in theirs["results"][kind].items() if isinstance(x, float)}
        assert figures
        assert {name: ours["results"][kind][name] for name in figures} == pytest.approx(
            figures, rel=1e-4
        )


def test_lm_eval_gives_the_figures_of_its_hugging_face_back_end(llama, tasks):
    local = {"pretrained": str(llama), "dtype": "float32"}
    as_chat = {"apply_chat_template": True}
    plain = evaluate(tasks, list(KINDS), "hf", local, device="cpu")
    chats = evaluate(tasks, ["generate_until"], "hf", local, device="cpu", **as_chat)
    with serve(llama, "--dtype", "fp32") as server:
        remote = {"model": str(llama), "base_url": f"{server.url}/v1/completions"}
        for batch_size, concurrent in [(1, 1), (3, 4)]:
            arguments = remote | {"num_concurrent": concurrent}
            ours = evaluate(
                tasks, list(KINDS), "local-completions", arguments, batch_size=batch_size
            )
            assert_same_evaluation(ours, plain)
        remote["base_url"] = f"{server.url}/v1/chat/completions"
        ours = evaluate(tasks, ["generate_until"], "local-chat-completions", remote, **as_chat)
        assert_same_evaluation(ours, chats)


def test_datatrove_runs_against_the_endpoint(llama):
    from datatrove.data import Document
    from datatrove.pipeline.inference.run_inference import InferenceConfig, InferenceRunner
    from datatrove.pipeline.writers import JsonlWriter

    async def rollout(document, send):
        return await send(chat(document.text) | {"max_tokens": 8, "temperature": 0})

    documents = [Document(text, str(i)) for i, text in enumerate(QUESTIONS)]
    with serve(llama) as server:
        config = InferenceConfig("endpoint", "llama", endpoint_url=server.url)
        InferenceRunner(rollout, config, JsonlWriter("written", compression=None)).run(documents)
    rows = sorted(read_rows("written/00000.jsonl"), key=lambda row: row["id"])
    job = generate(llama, map(chat, QUESTIONS), "--max-new-tokens", 8)
    assert [row["metadata"]["rollout_results"][0]["text"] for row in rows] == job.responses


def run_recipe(title, **variables):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    (script,) = recipe(title, PORT=port, **variables)
    # A server that a failure left running would keep the test waiting for its output.
    script = "trap 'kill $server 2>/dev/null || true' EXIT\n" + script
    return bash(script, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


@pytest.mark.slow("server-recipes")
def test_the_recipe_for_lm_eval(llama, tasks):
    run_recipe("Evaluate with lm-eval", MODEL=llama, TASKS="tasks/multiple_choice.yaml")
    (results,) = Path("results").glob("*/results_*.json")
    local = {"pretrained": str(llama), "dtype": "float32"}
    expected = evaluate(tasks, ["multiple_choice"], "hf", local, device="cpu")
    accuracy = json.loads(results.read_text())["results"]["multiple_choice"]["acc,none"]
    assert accuracy == expected["results"]["multiple_choice"]["acc,none"]


def run_grpo(model, steps):
    """Each step's mean reward."""
    output = run_recipe(
        "Train with GRPO", MODEL=model, SCRIPT=ROOT / "examples/grpo.py", STEPS=steps
    )
    return [float(reward) for reward in re.findall(r"^step .*? reward (\S+)", output, re.MULTILINE)]


@pytest.mark.slow("server-recipes")
def test_the_recipe_for_grpo(llama):
    assert len(run_grpo(llama, steps=2)) == 2
    assert Path("checkpoints/grpo/model.safetensors").exists()
