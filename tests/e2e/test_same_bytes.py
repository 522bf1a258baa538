"""The output file doesn't depend on how the work was laid out."""

import pytest
from support.cases import cache_gb, mixed_rows
from support.cli import generate, instruction_sets_with_fma
from support.families import DENSE_MODELS
from support.machine import hub_model
from support.matrix import with_quick
from support.models import SMOLLM

FLAGS = ["--return-token-ids", "--top-n-logprobs", 2, "--max-new-tokens", 24]
LAYOUTS = [
    ["--max-batch-size", 1],
    ["--max-batch-size", 64, "--max-batch-tokens", 2048],
    ["--engine", "static", "--max-batch-size", 5],
    ["--max-batch-tokens", 16],
    ["--no-enable-chunked-prefill"],
    ["--block-size-tokens", 1],
    ["--block-size-tokens", 24],
    ["--block-size-tokens", 256],
    ["--no-prefix-cache"],
    ["--threads", 1],
    ["--threads", 2],
    ["--threads", 5],
]


ROWS = mixed_rows([1, 2, 16, 33, 250, 7, 90, 15, 31, 200, 64, 5, 12, 48, 3, 20] * 2, prefix=70)


@pytest.mark.parametrize(
    ("name", "dtype"),
    with_quick(
        [(name, "bf16") for name in DENSE_MODELS] + [("llama", "fp16"), ("mistral", "fp32")],
        ("mistral", "bf16"),
    ),
)
def test_every_layout_of_a_tiny_model(tiny, name, dtype):
    model, flags = tiny / name, [*FLAGS, "--dtype", dtype]
    base = generate(model, ROWS, *flags, "--kv-cache-buffer-size-gb", 0.1)
    assert base.record["cached_prompt_tokens"] > 0
    assert base.record["preemptions"] == 0

    sets = [["--instruction-set", name] for name in instruction_sets_with_fma(model)]
    for layout in LAYOUTS + sets:
        assert generate(model, ROWS, *flags, *layout).data == base.data, layout

    tokens = 165 if name == "mistral" else 400  # its rows keep only their windows
    for engine in ("dynamic", "static"):
        small = ["--kv-cache-buffer-size-gb", cache_gb(base, tokens), "--engine", engine]
        cramped = generate(model, ROWS, *flags, *small)
        assert cramped.record["preemptions"] > 0
        assert cramped.data == base.data

    # Two key heads are fewer than 4 ranks, 3 ranks cut a group of heads, and none divides 521.
    for ranks in (2, 3, 4):
        assert generate(model, ROWS, *flags, "--tp", ranks, ranks=ranks).data == base.data, ranks


def test_plain_attention_has_its_own_fixed_bytes(llama):
    flags = [*FLAGS, "--attention-backend", "eager"]
    plain = generate(llama, ROWS[:8], *flags).data
    other = generate(llama, ROWS[:8], *flags, "--max-batch-tokens", 16, "--tp", 2, ranks=2).data
    assert plain == other
    assert plain != generate(llama, ROWS[:8], *FLAGS).data


@pytest.mark.parametrize(
    ("name", "split"), with_quick([("llama", "--tp"), ("deepseek_v3", "--ep")], ("llama", "--tp"))
)
def test_bf16_products_have_their_own_fixed_bytes(tiny, name, split):
    model, flags = tiny / name, [*FLAGS, "--bf16-products"]
    base = generate(model, ROWS, *flags).data
    assert base != generate(model, ROWS, *FLAGS, "--no-bf16-products").data
    sets = [["--instruction-set", name] for name in instruction_sets_with_fma(model)]
    for layout in [["--max-batch-size", 1], ["--threads", 5], *sets]:
        assert generate(model, ROWS, *flags, *layout).data == base, layout
    assert generate(model, ROWS, *flags, split, 3, ranks=3).data == base


@pytest.mark.slow("real-models")
def test_a_real_model():
    model, rows = hub_model(SMOLLM, weights=True), mixed_rows([5, 30, 260, 12], prefix=40)
    base = generate(model, rows, *FLAGS).data
    last_set = instruction_sets_with_fma(model)[-1]
    layout = ["--max-batch-size", 1, "--max-batch-tokens", 16, "--instruction-set", last_set]
    assert generate(model, rows, *FLAGS, *layout).data == base
    for ranks in (2, 3):
        assert generate(model, rows, *FLAGS, "--tp", ranks, ranks=ranks).data == base, ranks
