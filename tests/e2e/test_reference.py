"""Every family gives transformers' log-probabilities."""

import platform

import pytest
from support.cases import ROWS, TEXT_ROWS, VARIANTS, check_greedy_and_sampled, variant_model
from support.cli import chat
from support.families import CORE_MODELS
from support.machine import hub_model
from support.matrix import with_quick
from support.models import REAL_MODELS, SMOLLM


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", CORE_MODELS)
def test_tiny_models(tiny, name, dtype):
    check_greedy_and_sampled(tiny / name, ROWS, dtype)


@pytest.mark.parametrize("name", ["gpt2", "qwen3", "deepseek_v3", "granite_hybrid", "qwen3_5_moe"])
def test_bf16_products(tiny, name):
    check_greedy_and_sampled(tiny / name, ROWS, "bf16", "--bf16-products")


@pytest.mark.slow("real-models")
def test_bf16_products_on_a_real_model():
    check_greedy_and_sampled(hub_model(SMOLLM, weights=True), TEXT_ROWS, "bf16", "--bf16-products")


@pytest.mark.parametrize("name", with_quick(REAL_MODELS, SMOLLM, others="real-models"))
def test_real_models(name):
    chats = [] if "gpt2" in name else [chat("Name three rivers.")]
    rows = [*TEXT_ROWS, {"prompt": "It was a dark and stormy night. " * 35}, *chats]
    check_greedy_and_sampled(hub_model(name, weights=True), rows, "fp32")


@pytest.mark.parametrize("name", ["mistral", "qwen3"])
def test_plain_attention(tiny, name):
    check_greedy_and_sampled(tiny / name, ROWS, "fp32", "--attention-backend", "unfused")


@pytest.mark.parametrize(
    ("name", "ranks"),
    [("gpt2", 3), ("qwen2", 4), ("granite_hybrid", 2), ("deepseek_v3", 3), ("qwen3_5_moe", 4)],
)
def test_all_reduce_tensor_parallelism(tiny, name, ranks):
    flags = ["--tp", ranks, "--no-deterministic"]
    check_greedy_and_sampled(tiny / name, ROWS, "fp32", *flags, ranks=ranks)


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_latent_attention_with_full_keys_and_values(tiny, dtype):
    check_greedy_and_sampled(tiny / "deepseek_v3", ROWS, dtype, "--no-cache-mla-latents")


def test_an_instruction_set_without_fma(llama):
    baseline = "sse2" if platform.machine() == "x86_64" else "neon"
    check_greedy_and_sampled(llama, ROWS, "bf16", "--instruction-set", baseline)


@pytest.mark.parametrize("name", VARIANTS)
def test_other_settings(llama, name):
    model = variant_model(name, llama)
    check_greedy_and_sampled(model, ROWS, "fp32")
