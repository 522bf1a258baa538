"""How chorus decide words its questions, and what it refuses."""

import json
from pathlib import Path

import check_output
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support.cli import chorus, read_rows, run_job, write_rows
from support.fake_hub import REPO, FakeHub
from support.machine import hub_model
from support.models import SMOLLM, copy_model, edit_weights
from support.scoring import DECIDE_ROWS, QUESTIONS


def worded(model, row, *flags):
    """Each question's prompt and labels."""
    [answers] = run_job("decide", model, [row], "--return-token-ids", *flags).responses
    text = check_output.load_tokenizer(model).decode
    return {
        name: (text(answer["prompt_token_ids"]), [text(i) for i in answer["label_token_ids"]])
        for name, answer in answers.items()
    }


def test_options_stand_under_their_labels(llama):
    asked = worded(llama, {"state": {"hour": 23}, "questions": QUESTIONS})
    assert asked["who"] == (
        '<|im_start|>user\n{"hour":23}\n\nWho is it about?\nA: clerk (An office worker)\nB: king\n'
        "C: cook (Makes food)\nAnswer with only A, B or C.<|im_end|>\n<|im_start|>assistant\n",
        ["A", "B", "C"],
    )
    # This tokenizer has no token for Yes.
    assert "A: Yes (It is wrapped)\nB: No\n" in asked["done"][0]
    assert "A: Not\nB: A bit\nC: Very\n" in asked["mood"][0]


def test_yes_and_no_are_their_own_labels():
    prompt, labels = worded(hub_model(SMOLLM, weights=True), DECIDE_ROWS[1])["late"]
    assert labels == ["Yes", "No"] and "Is it late?\nAnswer with only Yes or No." in prompt


def test_the_wording_is_a_template_and_thinking_is_off(llama):
    Path("own.jinja").write_text("{{ topic }}|{{ state }}|{{ name }}|{{ options[0].label }}")
    Path("asks.jinja").write_text("{{ messages[0].content }} {{ enable_thinking }}")
    Path("insists.jinja").write_text("{{ messages[0].content }}{{ '<think>\n' }}")
    row = {"topic": "t", "state": "s", "questions": {"q": QUESTIONS["mood"]}}
    flags = ["--prompt-template", "own.jinja", "--chat-template"]
    assert worded(llama, row, *flags, "asks.jinja")["q"][0] == "t|s|q|A False"
    assert worded(llama, row, *flags, "insists.jinja")["q"][0].endswith("<think>\n\n</think>\n\n")


def test_questions_from_a_file_or_a_table(llama):
    rows = [
        {"state": "a", "questions": {"who": QUESTIONS["who"] | {"criteria": {"x": "1", "y": "2"}}}},
        {"state": "b", "questions": {"who": QUESTIONS["who"] | {"criteria": {"y": "2", "z": "3"}}}},
        {"state": "c", "questions": {"late": QUESTIONS["late"]}},
    ]
    expected = run_job("decide", llama, rows).responses
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")  # which fills gaps with nulls
    chorus("decide", "in.parquet", "table.jsonl", "--model", llama)
    assert [row["answers"] for row in read_rows("table.jsonl")] == expected

    rows[0]["questions"]["who"]["criteria"] = {"x": None, "y": None}
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    assert "is no option" in chorus("decide", "in.parquet", "--model", llama, code=3).stderr

    Path("q.json").write_text(json.dumps(rows[2]["questions"]))
    flags = ["--questions", "q.json", "--state-column", "page"]
    assert run_job("decide", llama, [{"page": "c"}], *flags).responses == expected[2:]
    assert run_job("decide", llama, ["c"], *flags).responses == expected[2:]
    refusal = chorus("decide", "--prompt", "c", "--model", llama, code=2).stderr
    assert "no column questions" in refusal and "--questions" in refusal


def test_a_bad_question_spoils_its_row(llama):
    late = QUESTIONS["late"]
    bad = {
        "expected noul, yes_no, choice or score": late | {"type": "maybe"},
        "no instructions": {"type": "noul"},
        "the key critera": late | {"critera": {}},
        "the keys true and false": late | {"criteria": {"yes": "a"}},
        "a list of levels": late | {"type": "score", "criteria": {"a": "b"}},
        "there twice": late | {"type": "choice", "criteria": ["a", "a"]},
        "2 to 52 options": late | {"type": "choice", "criteria": list(map(str, range(53)))},
    }
    rows = [{"state": "s", "questions": {"q": question}} for question in [*bad.values(), late]]
    rows.append({"state": "long " * 500, "questions": {"q": late}})
    job = run_job("decide", llama, rows, "--max-seq-length", 200, code=3)
    assert job.meta("finish_reason") == ["error"] * len(bad) + ["length", "skipped"]
    for cause, error in zip(bad, job.meta("error"), strict=False):
        assert "question q: " in error and cause in error


def refusal_of(model, **options):
    return chorus("decide", write_rows(DECIDE_ROWS), "--model", model, code=1, **options).stderr


@pytest.mark.parametrize("head", ["decision_head.weight", "score.weight", "joint_head.safetensors"])
def test_a_trained_decision_head_is_refused_by_name(llama, head):
    model = copy_model(llama)
    if head.endswith("weight"):
        edit_weights(model, lambda tensors: tensors.update({head: torch.zeros(2, 4)}))
    else:
        (model / head).write_text("")
    assert f"trained decision head ({head})" in refusal_of(model)


def test_a_head_on_the_hub_is_refused_before_a_download(tmp_path):
    hub = FakeHub()
    try:
        hub.publish({"backbone/config.json": b"{}", "decision_head.safetensors": b"x"})
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_TOKEN": ""}
        assert "trained decision head (decision_head.safetensors)" in refusal_of(REPO, env=env)
    finally:
        hub.close()
