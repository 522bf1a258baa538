"""Drafts save steps, and change no byte."""

import pytest
from support.cli import chat, generate, token_rows
from support.machine import hub_model
from support.matrix import with_quick
from support.models import SMOLLM

FLAGS = ["--return-token-ids", "--top-n-logprobs", 2, "--ignore-eos"]
# A repetition penalty below 1 makes a random model come back to its tokens, though not always.
REPEATING = {"repetition_penalty": 0.2}
SETTINGS = [REPEATING, REPEATING | {"temperature": 0.8, "top_k": 3}, {}]


def repeating_rows(new_tokens):
    rows = token_rows([3, 4, 9])
    return [
        row | {"sampling": settings | {"max_new_tokens": new_tokens}}
        for row, settings in zip(rows, SETTINGS, strict=True)
    ]


def check_drafts(job):
    assert 0 < job.record["accepted_tokens"] < job.record["drafted_tokens"]


@pytest.mark.parametrize(
    "name",
    with_quick(
        ["llama", "mistral", "deepseek_v3", "granite_hybrid", "qwen3_5"], "llama", "qwen3_5"
    ),
)
def test_the_same_bytes_on_every_layout(tiny, name):
    model, rows = tiny / name, repeating_rows(200)
    plain = generate(model, rows, *FLAGS, "--no-speculate")
    assert plain.record["drafted_tokens"] == 0

    layouts = [
        ([], None),
        (["--max-batch-size", 1, "--block-size-tokens", 3, "--engine", "static"], None),
        (["--tp", 2, "--pp", 2, "--sequence-parallel"], 4),
    ]
    if name == "deepseek_v3":
        layouts.append((["--ep", 2], 2))
    for layout, ranks in layouts:
        job = generate(model, rows, *FLAGS, *layout, ranks=ranks)
        assert job.data == plain.data, layout
        check_drafts(job)


def test_a_real_model_copies_from_its_prompt_and_stops_inside_a_draft():
    model = hub_model(SMOLLM, weights=True)
    text = "The ferry leaves at nine, crosses the bay in forty minutes, and returns before dark."
    rows = [{"prompt": f"{text}\n{text}\n{text[:33]}"}, chat(f"Repeat this exactly: {text}")]
    flags = ["--return-token-ids", "--temperature", 0, "--stop-words", "returns"]
    flags += ["--max-new-tokens", 30]
    job = generate(model, rows, *flags)
    assert job.responses[0] == text[33 : text.index("returns")]
    assert job.record["accepted_tokens"] >= 8
    assert "accepted" in job.stderr
    assert job.data == generate(model, rows, *flags, "--no-speculate").data
