"""Tiny models in the forms in which their makers publish the large ones.

Each has its original's config keys and tensor names, and small sizes. transformers has no part in
writing them, as it would bring them up to date.
"""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

import check_output
import safetensors.torch
import torch

VOCAB, HIDDEN, HEADS, KV_HEADS, EXPERTS, EXPERT, MLP = 521, 160, 4, 2, 8, 48, 136


@dataclass
class Published:
    config: dict
    shapes: dict
    skipped: dict = field(default_factory=dict)  # of tensors that generating text has no use for
    fp32: tuple = ()  # how the names end of the tensors that aren't bf16


def under(prefix, shapes):
    return {prefix + name: shape for name, shape in shapes.items()}


def layer(*blocks):
    shapes = {"input_layernorm.weight": [HIDDEN], "post_attention_layernorm.weight": [HIDDEN]}
    return shapes | {name: shape for block in blocks for name, shape in block.items()}


def decoder(layers, base="model.", tied=False):
    shapes = {"embed_tokens.weight": [VOCAB, HIDDEN], "norm.weight": [HIDDEN]}
    for number, of_layer in enumerate(layers):
        shapes |= under(f"layers.{number}.", of_layer)
    return under(base, shapes) | ({} if tied else {"lm_head.weight": [VOCAB, HIDDEN]})


def attention(head_dim, norms=False, gated=False):
    shapes = {
        "q_proj.weight": [HEADS * head_dim * (2 if gated else 1), HIDDEN],
        "k_proj.weight": [KV_HEADS * head_dim, HIDDEN],
        "v_proj.weight": [KV_HEADS * head_dim, HIDDEN],
        "o_proj.weight": [HIDDEN, HEADS * head_dim],
    }
    if norms:
        shapes |= {"q_norm.weight": [head_dim], "k_norm.weight": [head_dim]}
    return under("self_attn.", shapes)


def mlp(prefix, size, names=("gate_proj", "up_proj", "down_proj")):
    shapes = [[size, HIDDEN], [size, HIDDEN], [HIDDEN, size]]
    return {f"{prefix}{name}.weight": shape for name, shape in zip(names, shapes, strict=True)}


def lone_experts(prefix="mlp.", **options):
    shapes = {"gate.weight": [EXPERTS, HIDDEN]}
    for expert in range(EXPERTS):
        shapes |= mlp(f"experts.{expert}.", EXPERT, **options)
    return under(prefix, shapes)


COMMON = dict(vocab_size=VOCAB, hidden_size=HIDDEN, num_hidden_layers=2, hidden_act="silu")
COMMON |= dict(num_attention_heads=HEADS, num_key_value_heads=KV_HEADS, eos_token_id=2)
COMMON |= dict(attention_dropout=0.0, initializer_range=0.02, use_cache=True, rms_norm_eps=1e-6)
VERSION_4 = COMMON | dict(torch_dtype="bfloat16", bos_token_id=0, tie_word_embeddings=False)
ROUTED = VERSION_4 | dict(output_router_logits=False, router_aux_loss_coef=0.001)


def mixtral():
    config = ROUTED | dict(model_type="mixtral", architectures=["MixtralForCausalLM"])
    config |= dict(intermediate_size=EXPERT, num_local_experts=EXPERTS, num_experts_per_tok=2)
    config |= dict(max_position_embeddings=32768, rope_theta=1e6, sliding_window=None)
    experts = lone_experts("block_sparse_moe.", names=("w1", "w3", "w2"))
    return Published(config, decoder([layer(attention(40), experts)] * 2))


def qwen3_moe():
    config = ROUTED | dict(model_type="qwen3_moe", architectures=["Qwen3MoeForCausalLM"])
    config |= dict(attention_bias=False, head_dim=64, intermediate_size=MLP)
    config |= dict(num_experts=EXPERTS, num_experts_per_tok=3, moe_intermediate_size=EXPERT)
    config |= dict(decoder_sparse_step=1, mlp_only_layers=[], norm_topk_prob=True)
    config |= dict(max_position_embeddings=40960, rope_scaling=None, rope_theta=1e6)
    config |= dict(max_window_layers=2, sliding_window=None, use_sliding_window=False)
    return Published(config, decoder([layer(attention(64, norms=True), lone_experts())] * 2))


def deepseek_v3():
    config = VERSION_4 | dict(model_type="deepseek_v3", architectures=["DeepseekV3ForCausalLM"])
    config |= dict(auto_map={"AutoConfig": "configuration_deepseek.DeepseekV3Config"}, ep_size=1)
    config |= dict(attention_bias=False, num_key_value_heads=HEADS, intermediate_size=MLP)
    config |= dict(q_lora_rank=48, kv_lora_rank=128, v_head_dim=32)
    config |= dict(qk_nope_head_dim=32, qk_rope_head_dim=16, num_nextn_predict_layers=1)
    config |= dict(n_routed_experts=EXPERTS, n_shared_experts=1, moe_intermediate_size=EXPERT)
    config |= dict(first_k_dense_replace=1, moe_layer_freq=1, num_experts_per_tok=3)
    config |= dict(n_group=4, topk_group=2, norm_topk_prob=True, routed_scaling_factor=2.5)
    config |= dict(scoring_func="sigmoid", topk_method="noaux_tc")
    yarn = dict(type="yarn", factor=40, beta_fast=32, beta_slow=1, mscale=1.0, mscale_all_dim=1.0)
    config |= dict(rope_scaling=yarn | dict(original_max_position_embeddings=4096))
    config |= dict(rope_theta=10000, max_position_embeddings=163840)
    latent = {
        "q_a_proj.weight": [48, HIDDEN],
        "q_a_layernorm.weight": [48],
        "q_b_proj.weight": [HEADS * (32 + 16), 48],
        "kv_a_proj_with_mqa.weight": [128 + 16, HIDDEN],
        "kv_a_layernorm.weight": [128],
        "kv_b_proj.weight": [HEADS * (32 + 32), 128],
        "o_proj.weight": [HIDDEN, HEADS * 32],
    }
    latent = under("self_attn.", latent)
    bias = {"mlp.gate.e_score_correction_bias": [EXPERTS]}
    sparse = layer(latent, lone_experts(), bias, mlp("mlp.shared_experts.", EXPERT))
    predictor = sparse | {"eh_proj.weight": [HIDDEN, 2 * HIDDEN]}
    predictor |= {f"{name}.weight": [HIDDEN] for name in ("enorm", "hnorm", "shared_head.norm")}
    predictor |= {
        f"{name}.weight": [VOCAB, HIDDEN] for name in ("embed_tokens", "shared_head.head")
    }
    shapes = decoder([layer(latent, mlp("mlp.", MLP)), sparse])
    return Published(config, shapes, under("model.layers.2.", predictor), fp32=tuple(bias))


def indexed(config, layers):
    """DeepSeek-V3's tensors, with an indexer in `layers`."""
    v3 = deepseek_v3()
    config = v3.config | dict(index_head_dim=32, index_n_heads=16, index_topk=20) | config
    del config["auto_map"]
    indexer = {"wq_b.weight": [16 * 32, 48], "wk.weight": [32, HIDDEN]}
    indexer |= {"k_norm.weight": [32], "k_norm.bias": [32], "weights_proj.weight": [16, HIDDEN]}
    shapes = dict(v3.shapes)
    for number in layers:
        shapes |= under(f"model.layers.{number}.self_attn.indexer.", indexer)
    skipped = v3.skipped | under("model.layers.2.self_attn.indexer.", indexer)
    return Published(config, shapes, skipped, fp32=(*v3.fp32, "k_norm.weight", "k_norm.bias"))


def deepseek_v32():
    return indexed(
        dict(model_type="deepseek_v32", architectures=["DeepseekV32ForCausalLM"]), [0, 1]
    )


def glm_5_2():
    config = dict(model_type="glm_moe_dsa", architectures=["GlmMoeDsaForCausalLM"], head_dim=32)
    config |= dict(rope_interleave=True, indexer_rope_interleave=True, n_group=1, topk_group=1)
    config |= dict(indexer_types=["full", "shared"], mlp_layer_types=["dense", "sparse"])
    config |= dict(index_topk_freq=4, index_skip_topk_offset=1, index_topk_pattern=None)
    config |= dict(index_share_for_mtp_iteration=True, moe_router_dtype="float32")
    model = indexed(config | dict(rope_parameters=dict(rope_theta=8e6, rope_type="default")), [0])
    del model.config["rope_scaling"], model.config["rope_theta"]
    return model


def deepseek_v4():
    config = VERSION_4 | dict(model_type="deepseek_v4", architectures=["DeepseekV4ForCausalLM"])
    config |= dict(num_hidden_layers=3, compress_ratios=[0, 4, 128, 0], num_nextn_predict_layers=1)
    config |= dict(attention_bias=False, num_key_value_heads=1, head_dim=64, qk_rope_head_dim=16)
    config |= dict(q_lora_rank=48, o_groups=2, o_lora_rank=32, sliding_window=16)
    config |= dict(index_head_dim=32, index_n_heads=16, index_topk=6)
    config |= dict(hc_eps=1e-6, hc_mult=4, hc_sinkhorn_iters=20, num_hash_layers=1)
    config |= dict(n_routed_experts=EXPERTS, n_shared_experts=1, moe_intermediate_size=EXPERT)
    config |= dict(num_experts_per_tok=3, norm_topk_prob=True, routed_scaling_factor=1.5)
    config |= dict(scoring_func="sqrtsoftplus", topk_method="noaux_tc", swiglu_limit=10.0)
    yarn = dict(type="yarn", factor=16, beta_fast=32, beta_slow=1)
    config |= dict(rope_scaling=yarn | dict(original_max_position_embeddings=65536))
    config |= dict(rope_theta=10000, compress_rope_theta=160000, max_position_embeddings=2**20)

    def gates(name, count, scales):
        return under(f"hc_{name}_", dict(fn=[count, 4 * HIDDEN], base=[count], scale=[scales]))

    def compressor(rate, dim, width):
        shapes = {"wkv.weight": [width, HIDDEN], "wgate.weight": [width, HIDDEN]}
        return under("compressor.", shapes | {"ape": [rate, width], "norm.weight": [dim]})

    attend = {"wq_a.weight": [48, HIDDEN], "q_norm.weight": [48], "wq_b.weight": [HEADS * 64, 48]}
    attend |= {"wkv.weight": [64, HIDDEN], "kv_norm.weight": [64], "attn_sink": [HEADS]}
    attend |= {"wo_a.weight": [2 * 32, HEADS // 2 * 64], "wo_b.weight": [HIDDEN, 2 * 32]}
    indexer = {"wq_b.weight": [16 * 32, 48], "weights_proj.weight": [16, HIDDEN]}
    chosen = compressor(4, 64, 128) | under("indexer.", indexer | compressor(4, 32, 64))
    names = ("w1", "w3", "w2")
    usual = lone_experts("ffn.", names=names) | mlp("ffn.shared_experts.", EXPERT, names)
    usual |= {"attn_norm.weight": [HIDDEN], "ffn_norm.weight": [HIDDEN]} | under("attn.", attend)
    usual |= gates("attn", 24, 3) | gates("ffn", 24, 3)
    routed = usual | {"ffn.gate.bias": [EXPERTS]}
    shapes = {name: [VOCAB, HIDDEN] for name in ("embed.weight", "head.weight")}
    shapes |= {"norm.weight": [HIDDEN]} | gates("head", 4, 1)
    shapes |= under("layers.0.", usual | {"ffn.gate.tid2eid": [VOCAB, 3]})
    shapes |= under("layers.1.", routed | under("attn.", chosen))
    shapes |= under("layers.2.", routed | under("attn.", compressor(128, 64, 64)))
    fp32 = ("_fn", "_base", "_scale", ".ape", "attn_sink", "gate.bias", "tid2eid")
    return Published(config, shapes, under("mtp.0.", routed), fp32)


def granite(model_type, **settings):
    config = ROUTED | dict(model_type=model_type, tie_word_embeddings=True, pad_token_id=0)
    config |= dict(attention_bias=False, attention_multiplier=0.0078125, embedding_multiplier=12)
    config |= dict(logits_scaling=0.75, residual_multiplier=0.22, intermediate_size=EXPERT)
    config |= dict(max_position_embeddings=131072, rope_scaling=None, rope_theta=10000)
    return config | dict(num_local_experts=EXPERTS, num_experts_per_tok=3) | settings


GRANITE_EXPERTS = {
    "block_sparse_moe.router.layer.weight": [EXPERTS, HIDDEN],
    "block_sparse_moe.input_linear.weight": [EXPERTS, 2 * EXPERT, HIDDEN],
    "block_sparse_moe.output_linear.weight": [EXPERTS, HIDDEN, EXPERT],
}


def granite_moe():
    config = granite("granitemoe", architectures=["GraniteMoeForCausalLM"])
    return Published(config, decoder([layer(attention(40), GRANITE_EXPERTS)] * 2, tied=True))


def granite_hybrid(sparse):
    config = granite("granitemoehybrid", architectures=["GraniteMoeHybridForCausalLM"])
    config |= dict(layer_types=["mamba", "attention"], position_embedding_type="nope")
    config |= dict(normalization_function="rmsnorm", shared_intermediate_size=MLP)
    config |= dict(mamba_n_heads=10, mamba_d_head=32, mamba_expand=2, mamba_n_groups=1)
    config |= dict(mamba_d_state=16, mamba_d_conv=4, mamba_chunk_size=32)
    config |= dict(mamba_conv_bias=True, mamba_proj_bias=False)
    if not sparse:
        config |= dict(num_local_experts=0, num_experts_per_tok=0)
    width, channels = 2 * HIDDEN, 2 * HIDDEN + 2 * 16
    mamba = {
        "in_proj.weight": [width + channels + 10, HIDDEN],
        "conv1d.weight": [channels, 1, 4],
        "conv1d.bias": [channels],
        "norm.weight": [width],
        "out_proj.weight": [HIDDEN, width],
    } | {name: [10] for name in ("A_log", "D", "dt_bias")}
    shared = {"input_linear.weight": [2 * MLP, HIDDEN], "output_linear.weight": [HIDDEN, MLP]}
    mlps = under("shared_mlp.", shared) | (GRANITE_EXPERTS if sparse else {})
    layers = [layer(under("mamba.", mamba), mlps), layer(attention(40), mlps)]
    return Published(config, decoder(layers, tied=True))


def qwen3_5(model_type, architecture, settings, mlps, tied=False):
    text = COMMON | dict(model_type=f"{model_type}_text", dtype="bfloat16", mlp_only_layers=[])
    text |= dict(attention_bias=False, attn_output_gate=True, head_dim=64)
    text |= dict(full_attention_interval=2, layer_types=["linear_attention", "full_attention"])
    text |= dict(linear_key_head_dim=16, linear_value_head_dim=32, linear_conv_kernel_dim=4)
    text |= dict(linear_num_key_heads=2, linear_num_value_heads=6, mamba_ssm_dtype="float32")
    text |= dict(mtp_num_hidden_layers=1, mtp_use_dedicated_embeddings=False)
    rope = dict(rope_type="default", rope_theta=10000000, partial_rotary_factor=0.25)
    rope |= dict(mrope_interleaved=True, mrope_section=[3, 3, 2])
    text |= dict(max_position_embeddings=262144, rope_parameters=rope)
    if tied:
        text["tie_word_embeddings"] = True
    vision = dict(model_type=model_type, depth=1, hidden_size=16, hidden_act="gelu_pytorch_tanh")
    config = dict(model_type=model_type, architectures=[architecture], tie_word_embeddings=tied)
    config |= dict(text_config=text | settings, vision_config=vision, image_token_id=520)

    channels, values = 2 * 2 * 16 + 6 * 32, 6 * 32
    delta = {
        "in_proj_qkv.weight": [channels, HIDDEN],
        "in_proj_z.weight": [values, HIDDEN],
        "in_proj_a.weight": [6, HIDDEN],
        "in_proj_b.weight": [6, HIDDEN],
        "conv1d.weight": [channels, 1, 4],
        "A_log": [6],
        "dt_bias": [6],
        "norm.weight": [32],
        "out_proj.weight": [HIDDEN, values],
    }
    full = layer(attention(64, norms=True, gated=True), mlps)
    layers = [layer(under("linear_attn.", delta), mlps), full]
    skipped = under("mtp.layers.0.", full) | {"mtp.fc.weight": [HIDDEN, 2 * HIDDEN]}
    skipped["model.visual.patch_embed.proj.weight"] = [16, 3, 2, 4, 4]
    skipped["model.visual.blocks.0.attn.qkv.bias"] = [48]
    shapes = decoder(layers, "model.language_model.", tied)
    return Published(config, shapes, skipped, fp32=("A_log", "linear_attn.norm.weight"))


def qwen3_5_dense():
    settings = dict(intermediate_size=MLP)
    return qwen3_5("qwen3_5", "Qwen3_5ForConditionalGeneration", settings, mlp("mlp.", MLP), True)


def qwen3_5_moe(stacked):
    settings = dict(num_experts=EXPERTS, num_experts_per_tok=3, router_aux_loss_coef=0.001)
    settings |= dict(moe_intermediate_size=EXPERT, shared_expert_intermediate_size=MLP)
    stacks = {
        "mlp.gate.weight": [EXPERTS, HIDDEN],
        "mlp.experts.gate_up_proj": [EXPERTS, 2 * EXPERT, HIDDEN],
        "mlp.experts.down_proj": [EXPERTS, HIDDEN, EXPERT],
    }
    mlps = mlp("mlp.shared_expert.", MLP) | {"mlp.shared_expert_gate.weight": [1, HIDDEN]}
    mlps |= stacks if stacked else lone_experts()
    return qwen3_5("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration", settings, mlps)


PUBLISHED = {
    "Mixtral-8x7B": mixtral(),
    "Qwen3-30B-A3B": qwen3_moe(),
    "DeepSeek-V3": deepseek_v3(),  # before it is quantised
    "DeepSeek-V3.2": deepseek_v32(),  # these three likewise
    "GLM-5.2": glm_5_2(),
    "DeepSeek-V4-Flash": deepseek_v4(),
    "granite-3.1-1b-a400m": granite_moe(),
    "granite-4.0-h-tiny": granite_hybrid(sparse=True),
    "granite-4.0-h-350m": granite_hybrid(sparse=False),
    "Qwen3.5-0.8B": qwen3_5_dense(),
    "Qwen3.5-35B-A3B": qwen3_5_moe(stacked=True),
    "Qwen3.5-35B-A3B-FP8": qwen3_5_moe(stacked=False),  # likewise
}


def random_tensor(name, shape):
    if name.endswith("tid2eid"):
        return torch.rand(shape[0], EXPERTS).argsort()[:, : shape[1]].contiguous()
    if name.endswith(("A_log", "dt_bias")):
        return torch.randn(shape) / 2 - 1
    if len(shape) == 1:
        return torch.randn(shape) / 5 + ("norm" in name)
    return torch.randn(shape) / math.sqrt(shape[-1])


def published_model(name, tokenizer_from, folder="model"):
    model, folder = PUBLISHED[name], Path(folder)
    check_output.load_tokenizer(tokenizer_from).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(model.config))
    torch.manual_seed(0)
    tensors = {}
    for key, shape in (model.shapes | model.skipped).items():
        tensor = random_tensor(key, shape)
        tensors[key] = tensor if key.endswith(model.fp32) else tensor.bfloat16()
    safetensors.torch.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder
