"""Each pair of a family, a layout and a kind of arithmetic, in few jobs.

The slow group `matrix` has the tests that try all three together, on more rows."""

import pytest
from support.cases import mixed_rows
from support.cli import DETAILS, generate, instruction_sets_with_fma, token_rows
from support.emulator import CUDA, emulated
from support.families import CORE_MODELS, MOE_MODELS
from support.models import assert_matches_transformers

ARITHMETIC = [
    ["--dtype", "bf16", "--no-bf16-products"],
    ["--dtype", "bf16", "--bf16-products"],
    ["--dtype", "fp16"],
    ["--dtype", "fp32"],
]
WITH_EXPERTS = [*MOE_MODELS, "granite_hybrid", "qwen3_5_moe"]
FLAGS = ["--return-token-ids", "--top-n-logprobs", 2, "--max-new-tokens", 10]
ROWS = [
    row | {"sampling": row["sampling"] | {"max_new_tokens": 10}}
    for row in mixed_rows([1, 2, 16, 33, 250, 7, 15], prefix=40)
]


def layouts_of(model):
    """Each has a number of ranks, and flags."""
    last_set = instruction_sets_with_fma(model)[-1]
    experts = model.name in WITH_EXPERTS
    return [
        (None, ["--max-batch-size", 1, "--no-prefix-cache", "--instruction-set", last_set]),
        (None, ["--engine", "static", "--max-batch-size", 3, "--block-size-tokens", 24]),
        (None, ["--max-batch-tokens", 17, "--block-size-tokens", 1, "--threads", 3]),
        (3, ["--tp", 3, *["--etp", 3] * experts]),
        (4, ["--tp", 2, "--pp", 2, "--sequence-parallel"]),
        (2, ["--max-batch-size", 2, *["--ep", 2] * experts]),
    ]


@pytest.mark.parametrize("name", CORE_MODELS)
def test_the_same_bytes(tiny, name):
    """The arithmetic moves on by one with each layout and each family, so all pairs come up."""
    model, flags = tiny / name, [*FLAGS, "--threads", 1]
    expected = [generate(model, ROWS, *flags, *arithmetic).data for arithmetic in ARITHMETIC]
    assert len(set(expected)) == len(ARITHMETIC)
    for turn, (ranks, layout) in enumerate(layouts_of(model), start=CORE_MODELS.index(name)):
        kind = turn % len(ARITHMETIC)
        job = generate(model, ROWS, *flags, *ARITHMETIC[kind], *layout, ranks=ranks)
        assert job.data == expected[kind], [*ARITHMETIC[kind], *layout]


@pytest.mark.parametrize("name", CORE_MODELS)
def test_the_emulated_gpu_matches_transformers(tiny, name):
    dtype = ["bf16", "fp16", "fp32"][CORE_MODELS.index(name) % 3]
    flags = [*CUDA, *DETAILS, "--dtype", dtype, "--max-new-tokens", 4, "--top-n-logprobs", 3]
    generate(tiny / name, token_rows([3, 21]), *flags, **emulated())
    assert_matches_transformers(tiny / name, "out.jsonl", "--dtype", dtype, "--greedy")
