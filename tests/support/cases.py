"""Rows, settings and models that are tried on both back ends."""

import tiny_models
from support.cli import DETAILS, chat, generate, token_rows
from support.models import assert_matches_transformers, random_model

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


SMALL = dict(tiny_models.DENSE, num_hidden_layers=3, hidden_size=96, intermediate_size=100)
SPARSE = dict(SMALL, moe_intermediate_size=40)
DELTA = dict(
    SPARSE,
    head_dim=40,
    layer_types=["linear_attention", "full_attention", "linear_attention"],
    linear_key_head_dim=24,
    linear_value_head_dim=40,
    linear_num_key_heads=2,
)
# Each name is a `model_type`, and may go on after a hyphen.
VARIANTS = {
    "arcee": dict(SMALL, attention_bias=True, mlp_bias=True),
    "nemotron": dict(SMALL, head_dim=32),
    "stablelm": dict(SMALL, hidden_act="gelu", use_qkv_bias=True),
    "starcoder2": dict(SMALL, hidden_act="gelu", sliding_window=9),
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
    "granitemoe": dict(
        SMALL,
        num_local_experts=6,
        num_experts_per_tok=4,
        attention_bias=True,
        embedding_multiplier=3.0,
        residual_multiplier=0.6,
        attention_multiplier=0.1,
        logits_scaling=2.0,
    ),
    "granitemoehybrid-mamba_groups": dict(
        SMALL,
        layer_types=["mamba", "attention", "mamba"],
        position_embedding_type="rope",
        num_local_experts=0,
        shared_intermediate_size=100,
        mamba_n_heads=8,
        mamba_n_groups=2,
        mamba_d_state=20,
        mamba_d_conv=3,
        mamba_chunk_size=16,
        mamba_conv_bias=False,
        mamba_proj_bias=True,
        time_step_limit=(0.2, 0.6),
    ),
    "mixtral": dict(SMALL, num_local_experts=3, num_experts_per_tok=1, sliding_window=9),
    "qwen3_moe": dict(
        SPARSE,
        num_experts=70,
        num_experts_per_tok=10,
        norm_topk_prob=False,
        decoder_sparse_step=2,
        attention_bias=True,
    ),
    "deepseek_v3-narrow": dict(
        SPARSE,
        num_key_value_heads=4,
        q_lora_rank=None,
        kv_lora_rank=40,
        qk_nope_head_dim=24,
        qk_rope_head_dim=8,
        v_head_dim=20,
        rope_interleave=False,
        n_routed_experts=6,
        num_experts_per_tok=2,
        n_group=1,
        topk_group=1,
        norm_topk_prob=False,
        n_shared_experts=2,
        first_k_dense_replace=0,
    ),
    # With the published latent of 512 + 64.
    "deepseek_v3-biases": dict(
        SPARSE,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=6,
        q_lora_rank=24,
        qk_nope_head_dim=16,
        v_head_dim=16,
        attention_bias=True,
        n_routed_experts=12,
        num_experts_per_tok=4,
        n_group=3,
        topk_group=2,
        first_k_dense_replace=1,
        rope_parameters=dict(tiny_models.YARN, mscale=1.0, mscale_all_dim=0.7),
    ),
    "qwen3_5_text": dict(
        DELTA,
        linear_num_value_heads=6,
        linear_conv_kernel_dim=2,
        attention_bias=True,
        tie_word_embeddings=True,
        rope_parameters=dict(
            rope_type="default", rope_theta=1e3, partial_rotary_factor=0.5, mrope_section=[4, 3, 3]
        ),
    ),
    "qwen3_5_moe_text": dict(
        DELTA,
        linear_num_value_heads=2,
        num_experts=5,
        num_experts_per_tok=5,
        shared_expert_intermediate_size=24,
        rope_parameters=dict(tiny_models.YARN, partial_rotary_factor=0.25, mrope_section=[2, 2, 1]),
    ),
    "gemma4_text-everything": dict(
        SPARSE,
        layer_types=["sliding_attention", "full_attention", "full_attention"],
        sliding_window=9,
        head_dim=24,
        global_head_dim=40,
        attention_bias=True,
        attention_k_eq_v=True,
        num_kv_shared_layers=1,
        use_double_wide_mlp=True,
        hidden_size_per_layer_input=20,
        vocab_size_per_layer_input=530,
        enable_moe_block=True,
        num_experts=5,
        top_k_experts=2,
    ),
    "nemotron_h-biases": dict(
        {key: value for key, value in SPARSE.items() if key != "num_hidden_layers"},
        layers_block_type=["mlp", "moe", "attention", "mamba"],
        head_dim=24,
        mamba_num_heads=6,
        mamba_head_dim=20,
        ssm_state_size=12,
        n_groups=2,
        chunk_size=16,
        use_bias=True,
        mlp_bias=True,
        mlp_hidden_act="gelu",
        moe_shared_expert_intermediate_size=24,
    ),
}


def variant_model(name, tokenizer_from):
    return random_model("model", tokenizer_from, name.partition("-")[0], **VARIANTS[name])


# Prompts that are scored are never taken from the prefix cache, so most rows aren't.
SETTINGS = [
    {"skip_prompt_log_probs": True},
    {"skip_prompt_log_probs": True, "temperature": 1, "top_p": 0.9, "n": 2},
    {"skip_prompt_log_probs": True, "temperature": 0.8, "top_k": 20, "repetition_penalty": 1.2},
    {"temperature": 1.1, "min_p": 0.02, "frequency_penalty": 0.3, "stop_words": ["e t"]},
    {"skip_prompt_log_probs": True, "max_new_tokens": 70, "ignore_eos": True},
]


def mixed_rows(lengths, prefix):
    rows = token_rows(lengths, prefix=prefix)
    return [row | {"sampling": SETTINGS[i % len(SETTINGS)]} for i, row in enumerate(rows)]


def cache_gb(job, tokens, held_by=0.1):
    """The cache size that holds `tokens`, from what a job with `held_by` GiB held."""
    return held_by * tokens / job.record["layout"]["cache_tokens"]
