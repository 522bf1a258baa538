#!/usr/bin/env python3
"""Write tiny random-weight Hugging Face model folders, one per architecture.

    tiny_models.py OUT_DIR [NAME...] [--seed N]

The shapes are awkward on purpose: five layers (uneven pipeline stages), two KV heads
(fewer than tp=4) and an odd vocabulary. Every norm, bias and gate is random, so a
weight that is dropped or misplaced changes the logits.
"""

import argparse
import inspect
import json
import textwrap
from pathlib import Path

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

VOCAB = 521
SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
SPLIT = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

COMMON = dict(
    vocab_size=VOCAB,
    hidden_size=256,
    num_hidden_layers=5,
    num_attention_heads=4,
    max_position_embeddings=2048,
    bos_token_id=0,
    eos_token_id=2,
    pad_token_id=None,
)
DENSE = dict(COMMON, num_key_value_heads=2, intermediate_size=384)
YARN = dict(rope_type="yarn", rope_theta=1e4, factor=8.0, original_max_position_embeddings=256)
GRANITE = dict(
    DENSE,
    shared_intermediate_size=384,
    embedding_multiplier=3.0,
    residual_multiplier=0.6,
    attention_multiplier=0.1,
    logits_scaling=2.0,
    tie_word_embeddings=True,
    mamba_n_heads=8,
    mamba_d_head=64,
    mamba_d_state=32,
    mamba_chunk_size=16,
)
QWEN35 = dict(
    COMMON,
    num_key_value_heads=2,
    head_dim=64,
    linear_key_head_dim=32,
    linear_value_head_dim=32,
    linear_num_key_heads=4,
    linear_num_value_heads=8,
    layer_types=["linear_attention"] * 3 + ["full_attention", "linear_attention"],
    rope_parameters=dict(
        rope_type="default", rope_theta=1e4, partial_rotary_factor=0.25, mrope_section=[3, 3, 2]
    ),
)
SLIDING = dict(
    sliding_window=24,
    layer_types=[
        "sliding_attention",
        "full_attention",
        *["sliding_attention"] * 2,
        "full_attention",
    ],
)
GEMMA4 = dict(
    DENSE,
    **SLIDING,
    head_dim=64,
    global_head_dim=128,
    final_logit_softcapping=8.0,
    vocab_size_per_layer_input=VOCAB,
)
ROUTED = dict(moe_intermediate_size=128, n_routed_experts=8, num_experts_per_tok=3)
LATENT = dict(DENSE, **ROUTED, num_key_value_heads=4, q_lora_rank=96, n_group=1, topk_group=1)
INDEXED = dict(LATENT, first_k_dense_replace=1, index_topk=32, index_n_heads=16, index_head_dim=128)

# name -> (model_type, config)
ARCHITECTURES = {
    "gpt2": ("gpt2", COMMON),
    "llama": (
        "llama",
        dict(
            DENSE,
            tie_word_embeddings=True,
            rope_parameters=dict(
                rope_type="llama3",
                rope_theta=5e4,
                factor=8.0,
                low_freq_factor=1.0,
                high_freq_factor=4.0,
                original_max_position_embeddings=64,
            ),
        ),
    ),
    "mistral": ("mistral", dict(DENSE, sliding_window=24)),
    "qwen2": ("qwen2", dict(DENSE, rope_parameters=YARN)),
    "qwen3": ("qwen3", dict(DENSE, head_dim=128)),
    "mixtral": ("mixtral", dict(DENSE, intermediate_size=128, num_local_experts=4)),
    "qwen3_moe": (
        "qwen3_moe",
        dict(
            DENSE,
            head_dim=64,
            moe_intermediate_size=128,
            num_experts=8,
            num_experts_per_tok=3,
            norm_topk_prob=True,
            mlp_only_layers=[1],
        ),
    ),
    "deepseek_v3": (
        "deepseek_v3",
        dict(
            DENSE,
            num_key_value_heads=4,
            q_lora_rank=96,
            moe_intermediate_size=128,
            n_routed_experts=8,
            num_experts_per_tok=3,
            n_group=4,
            topk_group=2,
            first_k_dense_replace=1,
            rope_parameters=dict(YARN, mscale=1.0, mscale_all_dim=1.0),
        ),
    ),
    "granite_dense": (
        "granitemoehybrid",
        dict(
            GRANITE,
            num_local_experts=0,
            num_experts_per_tok=0,
            position_embedding_type="rope",
            layer_types=["attention"] * 5,
        ),
    ),
    "granite_hybrid": (
        "granitemoehybrid",
        dict(
            GRANITE,
            intermediate_size=128,
            num_local_experts=4,
            position_embedding_type="nope",
            layer_types=["mamba", "mamba", "attention", "mamba", "attention"],
        ),
    ),
    "qwen3_5": ("qwen3_5_text", dict(QWEN35, intermediate_size=384)),
    "qwen3_5_moe": (
        "qwen3_5_moe_text",
        dict(
            QWEN35,
            moe_intermediate_size=128,
            shared_expert_intermediate_size=128,
            num_experts=8,
            num_experts_per_tok=3,
        ),
    ),
    "gemma3": ("gemma3_text", dict(DENSE, **SLIDING, head_dim=64, query_pre_attn_scalar=48)),
    "gemma4": (
        "gemma4_text",
        dict(
            GEMMA4,
            hidden_size_per_layer_input=32,
            num_kv_shared_layers=2,
            use_double_wide_mlp=True,
        ),
    ),
    "gemma4_moe": (
        "gemma4_text",
        dict(
            GEMMA4,
            hidden_size_per_layer_input=0,
            attention_k_eq_v=True,
            num_global_key_value_heads=1,
            enable_moe_block=True,
            num_experts=8,
            top_k_experts=3,
            moe_intermediate_size=128,
        ),
    ),
    "gpt_oss": (
        "gpt_oss",
        dict(
            DENSE,
            **SLIDING,
            intermediate_size=128,
            num_local_experts=8,
            num_experts_per_tok=3,
            swiglu_limit=1.5,
            rope_parameters=dict(YARN, truncate=False),
        ),
    ),
    "nemotron_h": (
        "nemotron_h",
        dict(
            {key: value for key, value in DENSE.items() if key != "num_hidden_layers"},
            **ROUTED,
            layers_block_type=["mamba", "moe", "attention", "mlp", "mamba", "mamba", "moe"],
            head_dim=64,
            mamba_num_heads=8,
            mamba_head_dim=64,
            ssm_state_size=32,
            n_groups=2,
            chunk_size=16,
            moe_shared_expert_intermediate_size=192,
            moe_latent_size=128,
            routed_scaling_factor=1.5,
        ),
    ),
    "glm4_moe": (
        "glm4_moe",
        dict(
            DENSE,
            **ROUTED,
            head_dim=64,
            attention_bias=True,
            use_qk_norm=True,
        ),
    ),
    "glm4_moe_lite": ("glm4_moe_lite", LATENT),
    "qwen3_next": (
        "qwen3_next",
        dict(
            QWEN35,
            intermediate_size=384,
            moe_intermediate_size=128,
            num_experts=8,
            num_experts_per_tok=3,
            shared_expert_intermediate_size=128,
            rope_parameters=dict(rope_type="default", rope_theta=1e4, partial_rotary_factor=0.25),
        ),
    ),
    "minimax_m2": (
        "minimax_m2",
        dict(
            DENSE,
            head_dim=64,
            intermediate_size=128,
            num_local_experts=8,
            num_experts_per_tok=3,
            rope_parameters=dict(rope_type="default", rope_theta=1e4, partial_rotary_factor=0.5),
        ),
    ),
    "ministral3": (
        "ministral3",
        dict(
            DENSE,
            head_dim=64,
            rope_parameters=dict(
                YARN,
                factor=64.0,
                original_max_position_embeddings=32,
                llama_4_scaling_beta=0.3,
                mscale=1.0,
                mscale_all_dim=1.0,
            ),
        ),
    ),
    "phi3": (
        "phi3",
        dict(
            DENSE,
            original_max_position_embeddings=512,
            rope_parameters=dict(
                rope_type="longrope",
                rope_theta=1e4,
                factor=4.0,
                partial_rotary_factor=0.75,
                short_factor=[1 + i / 24 for i in range(24)],
                long_factor=[2.0 + i for i in range(24)],
            ),
        ),
    ),
    "olmo2": ("olmo2", DENSE),
    "olmo3": ("olmo3", dict(DENSE, **SLIDING)),
    "smollm3": ("smollm3", dict(DENSE, no_rope_layer_interval=2)),
    "deepseek_v32": ("deepseek_v32", INDEXED),
    "glm_moe_dsa": ("glm_moe_dsa", INDEXED),
    "deepseek_v4": (
        "deepseek_v4",
        dict(
            COMMON,
            **ROUTED,
            q_lora_rank=96,
            o_groups=2,
            o_lora_rank=64,
            sliding_window=24,
            index_topk=8,
            index_n_heads=16,
            compress_rates=dict(compressed_sparse_attention=4, heavily_compressed_attention=32),
        ),
    ),
}


def train_tokenizer() -> transformers.PreTrainedTokenizerFast:
    """A byte-level BPE learned from text that every Python installation has."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SPLIT), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB,
        special_tokens=SPECIALS,
        show_progress=False,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator([inspect.getsource(textwrap), inspect.getsource(json)], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=SPECIALS[0],
        eos_token=SPECIALS[2],
        chat_template=CHAT_TEMPLATE,
    )


@torch.no_grad()
def randomize(model: torch.nn.Module) -> None:
    """Draw weights that keep activations near unit scale and are exact in bf16."""
    for name, tensor in model.state_dict().items():
        if name.endswith("tid2eid"):  # each token's experts, in a layer that routes by token id
            order = torch.rand(len(tensor), model.config.n_routed_experts).argsort()
            tensor.copy_(order[:, : tensor.shape[1]])
        if not tensor.is_floating_point():
            continue
        if name.endswith(("A_log", "dt_bias")):
            tensor.normal_(-1.0, 0.5)
        elif tensor.dim() == 1:
            tensor.add_(torch.randn_like(tensor), alpha=0.2)
        else:
            tensor.normal_(0.0, tensor.shape[-1] ** -0.5)
        tensor.copy_(tensor.bfloat16())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(ARCHITECTURES)}")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    transformers.logging.disable_progress_bar()
    tokenizer = train_tokenizer()
    for name in args.names or ARCHITECTURES:
        model_type, settings = ARCHITECTURES[name]
        torch.manual_seed(args.seed)
        config = transformers.AutoConfig.for_model(model_type, **settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
        randomize(model)
        model.bfloat16().save_pretrained(args.out / name)
        tokenizer.save_pretrained(args.out / name)
        print(f"{args.out / name}: {model.num_parameters():,} parameters")


if __name__ == "__main__":
    main()
