"""Every family gives transformers' log-probabilities."""

import platform

import pytest
import tiny_models
from support.cli import DETAILS, chat, generate, token_rows
from support.machine import hub_model
from support.models import DENSE_MODELS, REAL_MODELS, assert_matches_transformers, random_model

TEXT_ROWS = [
    {"prompt": "The capital of France is"},
    {"text": "def wrap(text, width=70):\n    return"},
    {"input": "naïve café, 東京 😀 12345"},
]
# The longest passes a span of attention, and the original context of every scaled rope.
ROWS = [*TEXT_ROWS, chat("Hello there!"), *token_rows([1, 17, 300])]
SAMPLED = ["--temperature", 0.9, "--top-k", 50, "--top-p", 0.95, "--seed", 3]


def check_greedy_and_sampled(model, rows, dtype, *flags, **options):
    flags = [*DETAILS, "--dtype", dtype, "--max-new-tokens", 16, "--top-n-logprobs", 3, *flags]
    greedy = generate(model, rows, *flags, **options)
    assert_matches_transformers(model, "out.jsonl", "--dtype", dtype, "--greedy")
    sampled = generate(model, rows, *flags, *SAMPLED, **options)
    assert_matches_transformers(model, "out.jsonl", "--dtype", dtype)
    assert sampled.responses != greedy.responses


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("name", DENSE_MODELS)
def test_tiny_models(tiny, name, dtype):
    check_greedy_and_sampled(tiny / name, ROWS, dtype)


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_models(name):
    chats = [] if "gpt2" in name else [chat("Name three rivers.")]
    rows = [*TEXT_ROWS, {"prompt": "It was a dark and stormy night. " * 35}, *chats]
    check_greedy_and_sampled(hub_model(name, weights=True), rows, "fp32")


@pytest.mark.parametrize("name", ["mistral", "qwen3"])
def test_plain_attention(tiny, name):
    check_greedy_and_sampled(tiny / name, ROWS, "fp32", "--attention-backend", "unfused")


@pytest.mark.parametrize(("name", "ranks"), [("gpt2", 3), ("qwen2", 4), ("granite_dense", 2)])
def test_all_reduce_tensor_parallelism(tiny, name, ranks):
    flags = ["--tp", ranks, "--no-deterministic"]
    check_greedy_and_sampled(tiny / name, ROWS, "fp32", *flags, ranks=ranks)


def test_an_instruction_set_without_fma(llama):
    baseline = "sse2" if platform.machine() == "x86_64" else "neon"
    check_greedy_and_sampled(llama, ROWS, "bf16", "--instruction-set", baseline)


SMALL = dict(tiny_models.DENSE, num_hidden_layers=3, hidden_size=96, intermediate_size=100)
VARIANTS = {
    "granite": dict(
        SMALL,
        attention_bias=True,
        mlp_bias=True,
        embedding_multiplier=3.0,
        residual_multiplier=0.6,
        attention_multiplier=0.1,
        logits_scaling=2.0,
    ),
    "llama": dict(
        SMALL, hidden_act="relu", rope_parameters=dict(rope_type="linear", rope_theta=1e3, factor=4)
    ),
    "mistral": dict(
        SMALL,
        sliding_window=None,
        rope_parameters=dict(
            tiny_models.YARN, mscale=1.0, mscale_all_dim=0.5, beta_fast=8, truncate=False
        ),
    ),
    "qwen2": dict(SMALL, use_sliding_window=True, sliding_window=9, max_window_layers=1),
    "qwen3": dict(SMALL, head_dim=40, attention_bias=True, tie_word_embeddings=True),
    "gpt2": dict(
        tiny_models.COMMON, hidden_size=96, n_inner=70, scale_attn_by_inverse_layer_idx=True
    ),
    "granitemoehybrid": dict(
        tiny_models.GRANITE,
        num_local_experts=0,
        shared_intermediate_size=100,
        position_embedding_type="nope",
        layer_types=["attention"] * 5,
    ),
}


@pytest.mark.parametrize("model_type", VARIANTS)
def test_other_settings(llama, model_type):
    model = random_model("model", llama, model_type, **VARIANTS[model_type])
    check_greedy_and_sampled(model, ROWS, "fp32")
