"""Folders that hold only the config of a large published model."""

from pathlib import Path

import torch
import transformers

DEEPSEEK_FP8 = dict(quant_method="fp8", activation_scheme="dynamic", weight_block_size=[128, 128])
SETTINGS = {
    "llama-8b": dict(
        model_type="llama",
        vocab_size=128256,
        intermediate_size=14336,
        num_key_value_heads=8,
        max_position_embeddings=131072,
    ),
    "llama-70b": dict(
        model_type="llama",
        vocab_size=128256,
        hidden_size=8192,
        intermediate_size=28672,
        num_hidden_layers=80,
        num_attention_heads=64,
        num_key_value_heads=8,
        max_position_embeddings=131072,
    ),
    # Gemma 3 12B's layers and heads.
    "windows": dict(
        model_type="qwen3",
        num_hidden_layers=48,
        num_attention_heads=16,
        num_key_value_heads=8,
        head_dim=256,
        max_position_embeddings=131072,
        use_sliding_window=True,
        sliding_window=1024,
        layer_types=(["sliding_attention"] * 5 + ["full_attention"]) * 8,
    ),
    "qwen3-235b": dict(
        model_type="qwen3_moe",
        hidden_size=4096,
        head_dim=128,
        num_hidden_layers=94,
        num_attention_heads=64,
        num_key_value_heads=4,
        moe_intermediate_size=1536,
        max_position_embeddings=262144,
    ),
    "kimi-k2": dict(
        model_type="deepseek_v3",
        vocab_size=163840,
        num_attention_heads=64,
        num_key_value_heads=64,
        n_routed_experts=384,
        n_group=1,
        topk_group=1,
        first_k_dense_replace=1,
        max_position_embeddings=131072,
    ),
    # For these, transformers' defaults are a published model's.
    "gpt-oss-120b": dict(model_type="gpt_oss"),
    "deepseek-v3": dict(model_type="deepseek_v3"),
    "glm-5-fp8": dict(model_type="glm_moe_dsa", quantization_config=DEEPSEEK_FP8),
    "deepseek-v4-flash": dict(
        model_type="deepseek_v4",
        compress_ratios=[0, 0, *[4, 128] * 20, 4],
        expert_dtype="fp4",
        quantization_config=DEEPSEEK_FP8 | dict(scale_fmt="ue8m0"),
    ),
    "mixtral": dict(model_type="mixtral"),
    "qwen3.5-moe": dict(model_type="qwen3_5_moe_text"),
}


def config_only(name):
    transformers.AutoConfig.for_model(**SETTINGS[name]).save_pretrained(name)
    return Path(name)


def count_parameters(folder):
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder)
        return transformers.AutoModelForCausalLM.from_config(config).num_parameters()
