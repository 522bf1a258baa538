"""On the emulated GPU, results match transformers, and deterministic ones have fixed bytes."""

import math

import pytest
import tiny_models
from support.cases import (
    ROWS,
    VARIANTS,
    check_greedy_and_sampled,
    mixed_rows,
    variant_model,
)
from support.cli import DETAILS, generate, token_rows
from support.emulator import CUDA, emulated
from support.families import DENSE_MODELS, HYBRID_MODELS, MOE_MODELS
from support.matrix import FULL_MATRIX, with_quick
from support.models import assert_matches_transformers, copy_model, edit_weights, random_model

SHORT_ROWS = [*ROWS[:4], *token_rows([70])]


@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
@pytest.mark.parametrize("name", DENSE_MODELS)
@FULL_MATRIX
def test_tiny_models(tiny, name, dtype):
    check_greedy_and_sampled(tiny / name, ROWS, dtype, *CUDA, **emulated())


@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
@pytest.mark.parametrize("name", MOE_MODELS + HYBRID_MODELS)
@FULL_MATRIX
def test_tiny_models_of_experts_and_hybrids(tiny, name, dtype):
    check_greedy_and_sampled(tiny / name, SHORT_ROWS, dtype, *CUDA, **emulated())


@pytest.mark.parametrize("name", with_quick(DENSE_MODELS, "qwen2"))
def test_two_ranks_over_nccl(tiny, name):
    check_greedy_and_sampled(tiny / name, ROWS, "bf16", *CUDA, "--tp", 2, ranks=2, **emulated())


@pytest.mark.parametrize(
    ("name", "dtype", "flags", "ranks"),
    with_quick(
        [
            ("gpt2", "bf16", ["--deterministic"], None),
            ("qwen2", "fp16", ["--deterministic"], None),
            ("granite_dense", "fp32", ["--deterministic"], None),
            ("qwen3", "bf16", ["--attention-backend", "unfused"], None),
            ("llama", "bf16", ["--no-cuda-graphs"], None),
            ("deepseek_v3", "fp16", ["--no-cache-mla-latents"], None),
            ("qwen2", "fp32", ["--tp", 3], 3),
        ],
        ("qwen3", "bf16", ["--attention-backend", "unfused"], None),
        ("llama", "bf16", ["--no-cuda-graphs"], None),
    ),
)
def test_other_paths(tiny, name, dtype, flags, ranks):
    options = emulated(seed=2) | {"ranks": ranks}
    check_greedy_and_sampled(tiny / name, SHORT_ROWS, dtype, *CUDA, *flags, **options)


@pytest.mark.parametrize("name", VARIANTS)
@FULL_MATRIX
def test_other_settings(llama, name):
    model = variant_model(name, llama)
    check_greedy_and_sampled(model, SHORT_ROWS, "fp32", *CUDA, **emulated())


@FULL_MATRIX
def test_heads_of_256_with_a_window_in_some_layers(llama):
    settings = dict(tiny_models.DENSE, num_hidden_layers=2, head_dim=256, intermediate_size=100)
    settings |= dict(use_sliding_window=True, sliding_window=40, max_window_layers=1)
    model = random_model("model", llama, "qwen3", **settings)
    check_greedy_and_sampled(model, ROWS, "bf16", *CUDA, "--deterministic", **emulated())


def test_ranks_that_share_a_gpu_go_through_the_host(llama):
    flags = [*CUDA, *DETAILS, "--tp", 2, "--max-new-tokens", 8]
    job = generate(llama, SHORT_ROWS, *flags, ranks=2, **emulated(devices=1))
    assert_matches_transformers(llama, "out.jsonl", "--dtype", "bf16", "--greedy")
    assert "ranks share a GPU" in job.stderr
    assert "shared by 2 ranks" in job.record["layout"]["device"]


FLAGS = [*CUDA, "--deterministic", "--return-token-ids", "--top-n-logprobs", 2]
# One row crosses a span of attention while it decodes.
MIXED = [
    row | {"sampling": row["sampling"] | {"max_new_tokens": 10}}
    for row in mixed_rows([1, 2, 16, 33, 252, 7, 20], prefix=40)
]
BASE = ["--kv-cache-buffer-size-gb", 0.01]


@FULL_MATRIX
def test_the_same_bytes_on_every_layout(llama):
    base = generate(llama, MIXED, *FLAGS, *BASE, **emulated())
    assert base.record["cached_prompt_tokens"] > 0
    layouts = [
        ["--max-batch-size", 1],
        ["--engine", "static", "--max-batch-size", 3, "--no-prefix-cache"],
        ["--max-batch-tokens", 13, "--block-size-tokens", 1],
        ["--max-batch-tokens", 100, "--block-size-tokens", 24, "--no-cuda-graphs"],
    ]
    for seed, layout in enumerate(layouts):
        assert generate(llama, MIXED, *FLAGS, *layout, **emulated(seed=seed)).data == base.data

    # The size of the GPU decides the tiles, and which contexts are split.
    for count in (1, 132):
        assert generate(llama, MIXED, *FLAGS, **emulated(multiprocessors=count)).data == base.data
    for ranks, devices in [(3, 3), (4, 4), (2, 1)]:
        options = emulated(devices=devices) | {"ranks": ranks}
        assert generate(llama, MIXED, *FLAGS, "--tp", ranks, **options).data == base.data, ranks


def test_the_same_bytes_in_other_batches_on_a_smaller_gpu(llama):
    rows = MIXED[:4]
    other = ["--max-batch-size", 2, "--max-batch-tokens", 13, "--block-size-tokens", 1]
    job = generate(llama, rows, *FLAGS, *other, "--no-cuda-graphs", **emulated(multiprocessors=1))
    assert job.data == generate(llama, rows, *FLAGS, **emulated()).data


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, "bf16") for name in DENSE_MODELS] + [("qwen2", "fp32")]
)
@FULL_MATRIX
def test_the_same_bytes_for_each_family(tiny, name, dtype):
    model, flags = tiny / name, [*FLAGS, "--dtype", dtype]
    rows = MIXED if dtype == "bf16" else MIXED[:4]
    other = ["--max-batch-size", 2, "--max-batch-tokens", 50, "--tp", 2]
    base = generate(model, rows, *flags, **emulated())
    assert generate(model, rows, *flags, *other, ranks=2, **emulated()).data == base.data


def test_the_default_mode_does_depend_on_the_batch(llama):
    """Otherwise the stand-in would be too kind, and the tests above would show nothing."""
    flags = [*CUDA, *DETAILS, "--max-new-tokens", 4]
    together = generate(llama, SHORT_ROWS, *flags, **emulated())
    assert not together.record["settings"]["deterministic"]
    alone = generate(llama, SHORT_ROWS, *flags, "--max-batch-size", 1, **emulated())
    assert alone.data != together.data


def test_a_row_that_overflows_spoils_no_other(tiny):
    # The padding of a decode step is token 0 too.
    model = copy_model(tiny / "mistral")
    edit_weights(model, lambda tensors: tensors["model.embed_tokens.weight"][0].fill_(math.inf))
    good = token_rows([5, 9, 30])
    flags = [*FLAGS, "--max-new-tokens", 6]
    job = generate(model, [*good, {"prompt_token_ids": [7, 0, 8]}], *flags, code=3, **emulated())
    assert "not finite" in job.meta("error")[3]
    assert job.rows[:3] == generate(tiny / "mistral", good, *flags, **emulated()).rows
