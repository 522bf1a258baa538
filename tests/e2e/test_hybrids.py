"""A recurrent state gives the same bytes however its tokens are cut, repeated or shared."""

import random

import pytest
from support.cases import cache_gb, mixed_rows
from support.cli import generate, token_rows
from support.emulator import CUDA, emulated
from support.families import HYBRID_MODELS
from support.matrix import FULL_MATRIX, with_quick

FLAGS = ["--return-token-ids", "--top-n-logprobs", 2, "--max-new-tokens", 16]
ROWS = mixed_rows([1, 2, 16, 33, 250, 7, 90, 15, 31, 64, 5, 12, 3], prefix=70)
LAYOUTS = [
    (None, ["--max-batch-size", 1]),
    (None, ["--max-batch-tokens", 3, "--max-batch-size", 2]),
    (None, ["--max-batch-tokens", 50, "--block-size-tokens", 1]),
    (None, ["--no-enable-chunked-prefill", "--block-size-tokens", 24, "--threads", 3]),
    (None, ["--engine", "static", "--max-batch-size", 5]),
    (None, ["--no-prefix-cache", "--instruction-set", "avx2"]),
    (3, ["--tp", 3]),  # which cuts the heads of a key apart
    (5, ["--pp", 5]),  # some stages have no attention, and others no state
    (4, ["--tp", 2, "--pp", 2, "--sequence-parallel", "--max-batch-tokens", 17]),
]


@pytest.mark.parametrize("name", with_quick(HYBRID_MODELS, "qwen3_5"))
def test_the_same_bytes_on_every_layout(tiny, name):
    model = tiny / name
    base = generate(model, ROWS, *FLAGS, "--kv-cache-buffer-size-gb", 0.1)
    assert base.record["cached_prompt_tokens"] > 0
    for ranks, layout in LAYOUTS:
        assert generate(model, ROWS, *FLAGS, *layout, ranks=ranks).data == base.data, layout

    # These three start together, and then outgrow the cache.
    long = {"sampling": {"max_new_tokens": 130, "ignore_eos": True}}
    rows = [*(row | long for row in token_rows([9, 20, 37])), *ROWS]
    roomy = generate(model, rows, *FLAGS)
    for engine in ("dynamic", "static"):
        small = ["--kv-cache-buffer-size-gb", cache_gb(base, 352), "--engine", engine]
        cramped = generate(model, rows, *FLAGS, *small)
        assert cramped.record["preemptions"] > 0
        assert cramped.data == roomy.data


def questions(documents, each, length):
    rows = [
        {"prompt_token_ids": document["prompt_token_ids"] + [3 + question, 9, 9]}
        for document in token_rows([length] * documents)
        for question in range(each)
    ]
    random.Random(0).shuffle(rows)
    return rows


@pytest.mark.parametrize("name", ["granite_hybrid", "qwen3_5"])
@pytest.mark.parametrize("layout", [[], ["--pp", 2]])
def test_each_document_is_computed_once(tiny, name, layout):
    rows, flags = questions(3, each=6, length=192), ["--return-token-ids", "--max-new-tokens", 4]
    job = generate(tiny / name, rows, *flags, *layout, ranks=2 if layout else None)
    assert job.record["cached_prompt_tokens"] == 3 * 5 * 192
    assert job.data == generate(tiny / name, rows, *flags, "--no-prefix-cache").data


@pytest.mark.parametrize("name", ["granite_hybrid", "qwen3_5"])
@FULL_MATRIX
def test_emulated_gpus(tiny, name):
    model, rows = tiny / name, questions(1, each=3, length=17) + token_rows([1, 12])
    flags = [*CUDA, "--deterministic", "--return-log-probs", "--skip-prompt-log-probs"]
    flags += ["--max-new-tokens", 8, "--ignore-eos"]
    base = generate(model, rows, *flags, "--kv-cache-buffer-size-gb", 0.01, **emulated())
    assert base.record["cached_prompt_tokens"] == 2 * 16

    small = ["--kv-cache-buffer-size-gb", cache_gb(base, 40, held_by=0.01), "--max-batch-tokens", 7]
    cramped = generate(model, rows, *flags, *small, "--block-size-tokens", 2, **emulated())
    assert cramped.record["preemptions"] > 0
    assert cramped.data == base.data
    layout = ["--tp", 2, "--pp", 3]
    assert generate(model, rows, *flags, *layout, ranks=6, **emulated(devices=6)).data == base.data
