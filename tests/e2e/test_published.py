"""Experts, latent attention and hybrids load in the forms that they are published in."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from support.cli import DETAILS, chorus, generate, token_rows
from support.models import assert_matches_transformers, copy_model, edit_json, edit_weights
from support.published import PUBLISHED, published_model

ROWS = token_rows([3, 45])
FLAGS = [*DETAILS, "--dtype", "fp32", "--max-new-tokens", 4, "--top-n-logprobs", 2]


def output(model, *flags):
    job = generate(model, ROWS, *FLAGS, *flags)
    assert "has no use for" not in job.stderr and "no effect" not in job.stderr
    return job.data


def refusal(model):
    return chorus("generate", "--model", model, code=1).stderr


@pytest.mark.parametrize("name", PUBLISHED)
def test_as_published_and_as_transformers_saves_them(llama, name):
    model = published_model(name, llama)
    reference, report = transformers.AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"]
    expected = output(model)
    assert_matches_transformers(model, "out.jsonl", "--greedy")

    # Both have version 5's config. The second has its module names too, and stacked experts.
    for original_names in (True, False):
        saved = copy_model(model, f"saved-{original_names}")
        reference.save_pretrained(saved, save_original_format=original_names)
        assert output(saved) == expected


@pytest.mark.parametrize("name", ["DeepSeek-V3", "granite-4.0-h-tiny", "Qwen3.5-0.8B"])
def test_they_convert(llama, name):
    model = published_model(name, llama)
    chorus("convert", "--model", model, "--output", "saved")
    chorus("convert", "--megatron-model-path", "saved", "--output", "back")
    assert output("back") == output(model)
    assert_matches_transformers("back", "out.jsonl", "--greedy")


def test_overrides_reach_the_text_model(llama):
    model = published_model("Qwen3.5-35B-A3B", llama)
    plain = output(model)
    changes = {"num_experts_per_tok": 1}
    overridden = [
        output(model, "--config-overrides", json.dumps(overrides))
        for overrides in (changes, {"text_config": changes})
    ]
    text = PUBLISHED["Qwen3.5-35B-A3B"].config["text_config"]
    edit_json(model / "config.json", text_config=text | changes)
    assert overridden == [output(model)] * 2 and plain not in overridden


def test_no_limit_on_mambas_step_in_every_spelling(llama):
    model = published_model("granite-4.0-h-350m", llama)
    expected = output(model)
    for limit in (float("inf"), {"__float__": "Infinity"}):
        edit_json(model / "config.json", time_step_limit=[0.0, limit])
        assert output(model) == expected


REFUSED = {
    "Mixtral-8x7B": [
        ("num_experts_per_tok", 9),
        ("num_local_experts", 0),
        ("num_local_experts", 1025),
    ],
    "Qwen3-30B-A3B": [
        ("model_type", "qwen2_moe"),
        ("shared_expert_intermediate_size", 64),
        ("decoder_sparse_step", 0),
        ("mlp_only_layers", "all"),
    ],
    "DeepSeek-V3": [
        ("model_type", "deepseek_v2"),
        ("scoring_func", "softmax"),
        ("topk_method", "group_limited_greedy"),
        ("moe_layer_freq", 2),
        ("n_group", 3),
        ("topk_group", 5),
        ("num_experts_per_tok", 5),
        ("num_key_value_heads", 2),
        ("kv_lora_rank", 1024),
        ("qk_rope_head_dim", 15),
    ],
    "GLM-5.2": [
        ("indexer_types", ["shared", "full"]),
        ("indexer_rope_interleave", False),
        ("index_n_heads", 65),
        ("index_head_dim", 8),
        ("q_lora_rank", 0),
    ],
    "DeepSeek-V4-Flash": [
        ("compress_ratios", [0, 4, 64]),
        ("compress_ratios", [0, 4]),
        ("o_groups", 3),
        ("hc_mult", 5),
        ("scoring_func", "softmax"),
        ("n_shared_experts", 2),
    ],
    "granite-4.0-h-tiny": [
        ("position_embedding_type", "alibi"),
        ("normalization_function", "layernorm"),
        ("hidden_act", "relu"),
        ("layer_types", ["mamba"]),
        ("layer_types", ["mamba", "sliding_attention"]),
        ("mamba_n_heads", 7),
        ("mamba_n_groups", 3),
        ("mamba_d_head", 64),
        ("mamba_d_state", 512),
        ("mamba_d_conv", 9),
        ("time_step_limit", [1.0, 0.5]),
    ],
    "Qwen3.5-35B-A3B": [
        ("attn_output_gate", False),
        ("output_gate_type", "sigmoid"),
        ("norm_topk_prob", False),
        ("mlp_only_layers", [0]),
        ("linear_num_key_heads", 4),
    ],
}


@pytest.mark.parametrize("name", REFUSED)
def test_settings_that_we_dont_implement_are_named(llama, name):
    model, config = published_model(name, llama), PUBLISHED[name].config
    for key, value in REFUSED[name]:
        if "text_config" in config:
            changed = config | {"text_config": config["text_config"] | {key: value}}
        else:
            changed = config | {key: value}
        Path(model, "config.json").write_text(json.dumps(changed))
        assert f"config.json: {key} is " in refusal(model)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("Mixtral-8x7B", "model.layers.1.block_sparse_moe.experts.7.w3.weight"),
        ("granite-4.0-h-tiny", "model.layers.1.block_sparse_moe.output_linear.weight"),
        ("Qwen3.5-35B-A3B", "model.language_model.layers.0.mlp.experts.gate_up_proj"),
        ("Qwen3.5-35B-A3B-FP8", "model.language_model.layers.0.mlp.experts.3.up_proj.weight"),
    ],
)
def test_faulty_experts_are_named_as_they_are_stored(llama, name, tensor):
    model = published_model(name, llama)
    edit_weights(model, lambda tensors: tensors.update({tensor: tensors[tensor].mT.contiguous()}))
    message = refusal(model)
    assert tensor in message and "config.json calls for" in message
    edit_weights(model, lambda tensors: tensors.pop(tensor))
    assert f"{tensor} is missing" in refusal(model)


def test_an_expert_that_is_stored_twice_is_refused(llama):
    model = published_model("Qwen3.5-35B-A3B", llama)
    lone = "model.language_model.layers.0.mlp.experts.2.down_proj.weight"
    edit_weights(model, lambda tensors: tensors.update({lone: torch.zeros(160, 48)}))
    message = refusal(model)
    assert lone in message and "hold the same weight" in message


def test_a_further_layer_that_predicts_nothing_is_refused(llama):
    model = published_model("DeepSeek-V3", llama)
    edit_weights(model, lambda tensors: tensors.pop("model.layers.2.eh_proj.weight"))
    assert "no use for tensor model.layers.2." in refusal(model)
