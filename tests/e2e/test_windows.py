"""Layers with a sliding window free their blocks, and the output does not change."""

import pytest
import tiny_models
from support.cases import mixed_rows
from support.cli import DETAILS, generate, token_rows
from support.emulator import CUDA, emulated
from support.matrix import FULL_MATRIX, with_quick
from support.models import assert_matches_transformers, random_model

TOKEN_BYTES = 2 * 2 * 64 * 2  # of one layer
ROWS = mixed_rows([3, 40, 90, 17, 150, 60], prefix=300)


def windowed_model(llama, layers=6):
    """Every third layer is a full one."""
    kinds = ["sliding_attention", "sliding_attention", "full_attention"] * (layers // 3)
    settings = dict(tiny_models.DENSE, num_hidden_layers=layers, head_dim=64, layer_types=kinds)
    return random_model(
        "model", llama, "qwen3", **settings, use_sliding_window=True, sliding_window=24
    )


def cache_for(tokens, layers):
    return ["--kv-cache-buffer-size-gb", tokens * layers * TOKEN_BYTES / 2**30]


@pytest.mark.parametrize(("name", "layers", "held"), [("mixed", 6, 256), ("mistral", 5, 128)])
def test_rows_longer_than_the_cache_share_a_prefix(tiny, llama, name, layers, held):
    model = windowed_model(llama) if name == "mixed" else tiny / name
    rows = token_rows([5, 9, 12, 30], prefix=400)[1::2]
    flags = [*DETAILS, "--skip-prompt-log-probs", "--max-new-tokens", 60, "--ignore-eos"]
    job = generate(model, rows, *flags, *cache_for(held, layers))
    assert_matches_transformers(model, "out.jsonl", "--dtype", "bf16", "--greedy")
    assert job.record["layout"]["cache_tokens"] == held
    assert "and more of rows longer than 24" in job.stderr
    assert job.record["cached_prompt_tokens"] == 400


SMALL_STEPS = ["--max-batch-tokens", 50]
LAYOUTS = {
    "cramped": ([*SMALL_STEPS, *cache_for(300, 6)], None),
    "odd blocks": (["--block-size-tokens", 7, *cache_for(400, 6)], None),
    "static": (["--engine", "static", "--max-batch-size", 2, "--no-prefix-cache"], None),
    "tp": (["--tp", 2, *SMALL_STEPS], 2),
    "pp": (["--pp", 4, *SMALL_STEPS, *cache_for(400, 2)], 4),
}


@pytest.mark.parametrize("cache", with_quick(["auto", "int8"], "auto"))
def test_the_same_bytes_on_every_layout(llama, cache):
    model = windowed_model(llama)
    common = [*DETAILS, "--max-new-tokens", 40, "--kv-cache-dtype", cache]
    # One block holds a whole row, so nothing is freed.
    whole = generate(model, ROWS, *common, "--block-size-tokens", 1024, "--no-speculate")
    for name, (flags, ranks) in LAYOUTS.items():
        assert generate(model, ROWS, *common, *flags, ranks=ranks).data == whole.data, name


@FULL_MATRIX
@pytest.mark.parametrize("name", ["mixed", "mistral"])
def test_on_a_gpu(tiny, llama, name):
    model = windowed_model(llama, layers=3) if name == "mixed" else tiny / name
    rows = token_rows([3, 30, 9, 2, 20, 5], prefix=260)
    common = [*CUDA, *DETAILS, "--skip-prompt-log-probs", "--max-new-tokens", 20]
    cramped = ["--max-batch-tokens", 100, *cache_for(256, 3)]
    generate(model, rows, *common, *cramped, **emulated())
    assert_matches_transformers(model, "out.jsonl", "--dtype", "bf16", "--greedy")
    common += ["--deterministic", "--repetition-penalty", 1.3]
    whole = generate(model, rows, *common, "--block-size-tokens", 512, **emulated())
    assert generate(model, rows, *common, *cramped, **emulated()).data == whole.data


# Gemma 4's layers differ in width, so its caches lie between each other. Some also read another's.
@pytest.mark.parametrize(
    ("name", "on_gpu"),
    with_quick(
        [("gemma4", False), ("gemma4_moe", False), ("gpt_oss", False), ("gemma4", True)],
        ("gemma4", False),
    ),
)
def test_a_family_gives_the_bytes_that_it_gives_with_nothing_freed(tiny, name, on_gpu):
    rows = token_rows([3, 30, 9, 20], prefix=100)
    flags = [*DETAILS, "--skip-prompt-log-probs", "--max-new-tokens", 20]
    flags += [*CUDA, "--deterministic"] if on_gpu else []
    options = emulated() if on_gpu else {}
    for cache in ("auto", "int8"):
        common = [*flags, "--kv-cache-dtype", cache]
        whole = generate(tiny / name, rows, *common, "--block-size-tokens", 256, **options)
        freed = generate(tiny / name, rows, *common, *SMALL_STEPS, "--no-prefix-cache", **options)
        assert "and more of rows longer than" in freed.stderr
        assert freed.data == whole.data
