"""The families outside the core ones match transformers, with the same bytes on every layout."""

import json

import pytest
import torch
from support.cases import ROWS, cache_gb, check_greedy_and_sampled, mixed_rows
from support.cli import DETAILS, chorus, generate, token_rows
from support.emulator import CUDA, emulated
from support.families import OTHER_MODELS, OTHER_MOE_MODELS
from support.matrix import FULL_MATRIX, with_quick
from support.models import assert_matches_transformers, copy_model, edit_json, edit_weights

FLAGS = ["--return-token-ids", "--top-n-logprobs", 2, "--max-new-tokens", 12]
# The prefix is longer than any window, and than what an indexer chooses.
MIXED = mixed_rows([1, 2, 16, 33, 250, 7, 40], prefix=70)
SHORT_ROWS = token_rows([3, 45])
EXACT = [*DETAILS, "--dtype", "fp32", "--max-new-tokens", 4]


def spread_experts(name, *flags):
    return flags if name in OTHER_MOE_MODELS else ()


@pytest.mark.parametrize("name", OTHER_MODELS)
def test_in_fp32(tiny, name):
    check_greedy_and_sampled(tiny / name, ROWS, "fp32")


@pytest.mark.parametrize("name", OTHER_MODELS)
@FULL_MATRIX
def test_in_bf16(tiny, name):
    check_greedy_and_sampled(tiny / name, ROWS, "bf16")


@pytest.mark.parametrize("name", with_quick(OTHER_MODELS, "gemma4"))
def test_the_same_bytes_on_every_layout(tiny, name):
    model, flags = tiny / name, [*FLAGS, "--threads", 1]
    base = generate(model, MIXED, *flags)
    assert base.record["cached_prompt_tokens"] > 0
    for ranks, layout in [
        (None, ["--max-batch-size", 1, "--max-batch-tokens", 19, "--no-prefix-cache"]),
        (3, ["--tp", 3, *spread_experts(name, "--ep", 3)]),  # which cuts a key's heads apart
        (5, ["--pp", 5]),
        (4, ["--tp", 2, "--pp", 2, "--sequence-parallel", *spread_experts(name, "--etp", 2)]),
    ]:
        assert generate(model, MIXED, *flags, *layout, ranks=ranks).data == base.data, layout


@pytest.mark.parametrize("name", with_quick(["olmo2", "gemma4", "gpt_oss", "nemotron_h"], "olmo2"))
def test_quantised_weights_have_the_same_bytes_on_several_ranks(tiny, name):
    flags = [*FLAGS, "--quantize", "int4"]
    layout = ["--tp", 2, *spread_experts(name, "--etp", 2)]
    split = generate(tiny / name, SHORT_ROWS, *flags, *layout, ranks=2)
    assert split.data == generate(tiny / name, SHORT_ROWS, *flags).data


@pytest.mark.parametrize("name", OTHER_MODELS)
@FULL_MATRIX
def test_preemption_changes_no_byte(tiny, name):
    model, rows = tiny / name, token_rows([9, 12, 20, 5] * 2)
    flags = [*FLAGS, "--max-new-tokens", 130, "--ignore-eos"]
    base = generate(model, rows, *flags, "--kv-cache-buffer-size-gb", 0.1)
    cramped = generate(model, rows, *flags, "--kv-cache-buffer-size-gb", cache_gb(base, 400))
    assert cramped.record["preemptions"] > 0
    assert cramped.data == base.data


@pytest.mark.parametrize("name", OTHER_MODELS)
@FULL_MATRIX
def test_on_an_emulated_gpu(tiny, name):
    flags = [*CUDA, *DETAILS, "--max-new-tokens", 6, "--top-n-logprobs", 3]
    generate(tiny / name, [*ROWS[:2], *token_rows([70])], *flags, **emulated())
    assert_matches_transformers(tiny / name, "out.jsonl", "--dtype", "bf16", "--greedy")


@pytest.mark.parametrize("name", OTHER_MODELS)
@FULL_MATRIX
def test_the_same_bytes_on_emulated_gpus(tiny, name):
    flags = [*CUDA, "--deterministic", *FLAGS, "--max-new-tokens", 4]
    layout = ["--tp", 2, "--pp", 2, "--max-batch-tokens", 17, *spread_experts(name, "--ep", 2)]
    base = generate(tiny / name, SHORT_ROWS, *flags, **emulated())
    job = generate(tiny / name, SHORT_ROWS, *flags, *layout, ranks=4, **emulated(devices=4))
    assert job.data == base.data


@pytest.mark.parametrize(
    "name", with_quick(["gpt_oss", "nemotron_h", "gemma4", "gemma4_moe", "olmo2"], "gpt_oss")
)
def test_ranks_that_add_up_partial_sums(tiny, name):
    layout = ["--no-deterministic", "--tp", 2, *spread_experts(name, "--etp", 2)]
    generate(tiny / name, SHORT_ROWS, *EXACT, *layout, ranks=2)
    assert_matches_transformers(tiny / name, "out.jsonl", "--greedy")


# What the published configs say in place of the keys that transformers 5 saves.
OLDER_SETTINGS = {
    "gemma3": dict(
        rope_parameters=...,
        rope_theta=3e4,
        rope_local_base_freq=500.0,
        rope_scaling=dict(rope_type="linear", factor=8.0),
        layer_types=...,
        sliding_window_pattern=2,
        final_logit_softcapping=2.0,
    ),
    "gemma4_moe": dict(per_layer_config=..., global_head_dim=128, num_global_key_value_heads=1),
    "gpt_oss": dict(rope_parameters=..., rope_theta=1e3, layer_types=...),
    "nemotron_h": dict(layers_block_type=..., hybrid_override_pattern="ME*-MME"),
    "minimax_m2": dict(rope_parameters=..., partial_rotary_factor=..., rotary_dim=16),
    "glm4_moe_lite": dict(mlp_layer_types=...),
    "olmo3": dict(
        rope_parameters=...,
        rope_theta=5e5,
        rope_scaling=dict(rope_type="yarn", factor=8.0, original_max_position_embeddings=32),
    ),
    "smollm3": dict(no_rope_layers=..., layer_types=..., use_sliding_window=True, sliding_window=9),
}


@pytest.mark.parametrize("name", OLDER_SETTINGS)
def test_the_keys_of_published_configs(tiny, name):
    model = copy_model(tiny / name)
    edit_json(model / "config.json", **OLDER_SETTINGS[name])
    generate(model, SHORT_ROWS, *EXACT)
    assert_matches_transformers(model, "out.jsonl", "--greedy")


def overridden(model, **overrides):
    return generate(model, SHORT_ROWS, *EXACT, "--config-overrides", json.dumps(overrides))


@pytest.mark.parametrize(
    ("name", "key"), [("olmo3", "layer_types"), ("nemotron_h", "layers_block_type")]
)
def test_fewer_layers_take_the_first_entries_of_a_list(tiny, name, key):
    model = copy_model(tiny / name)
    job = overridden(model, num_hidden_layers=3)
    assert "no effect" not in job.stderr
    kinds = json.loads((model / "config.json").read_text())[key]
    edit_json(model / "config.json", num_hidden_layers=3, **{key: kinds[:3]})
    assert_matches_transformers(model, "out.jsonl", "--greedy")


@pytest.mark.parametrize(
    ("name", "stated", "overrides", "meant"),
    [
        (
            "gpt_oss",
            {},
            dict(rope_scaling=None),
            dict(rope_parameters=dict(rope_type="default", rope_theta=1e4)),
        ),
        (
            "gemma3",
            OLDER_SETTINGS["gemma3"],
            dict(rope_parameters=dict(full_attention=dict(rope_theta=99.0))),
            dict(rope_theta=99.0),
        ),
    ],
)
def test_overrides_of_rope(tiny, name, stated, overrides, meant):
    model = copy_model(tiny / name)
    edit_json(model / "config.json", **stated)
    overridden(model, **overrides)
    edit_json(model / "config.json", **meant)
    assert_matches_transformers(model, "out.jsonl", "--greedy")


@pytest.mark.parametrize(
    ("name", "wrapper", "text_model", "head", "vision"),
    [
        ("gemma3", "gemma3", "language_model.model.", "", "vision_tower.head.weight"),
        ("gemma4", "gemma4", "model.language_model.", "", "model.audio_tower.conv.weight"),
        ("ministral3", "mistral3", "language_model.model.", "language_model.", "vision_tower.w"),
        ("deepseek_v3", "kimi_k25", "language_model.model.", "language_model.", "mm_projector.w"),
    ],
)
def test_the_text_model_of_a_multimodal_checkpoint(tiny, name, wrapper, text_model, head, vision):
    model = copy_model(tiny / name)
    text = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps({"model_type": wrapper, "text_config": text}))

    def wrap(tensors):
        for key in list(tensors):
            inner = key.removeprefix("model.")
            tensors[(head if inner == key else text_model) + inner] = tensors.pop(key)
        tensors[vision] = torch.zeros(3)

    edit_weights(model, wrap)
    assert (
        generate(model, SHORT_ROWS, *EXACT).data == generate(tiny / name, SHORT_ROWS, *EXACT).data
    )


def test_layers_that_share_keys_may_still_store_their_own_projections(tiny):
    model = copy_model(tiny / "gemma4")
    unread = {"model.layers.4.self_attn.k_proj.weight": torch.ones(256, 256)}
    edit_weights(model, lambda tensors: tensors.update(unread))
    expected = generate(tiny / "gemma4", SHORT_ROWS, *EXACT).data
    assert generate(model, SHORT_ROWS, *EXACT).data == expected


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gemma3", "attn_logit_softcapping", 50.0),
        ("gemma3", "use_bidirectional_attention", True),
        ("gemma4", "use_bidirectional_attention", "all"),
        ("gemma4", "num_kv_shared_layers", 4),
        ("gemma4", "per_layer_config", {"0": {"intermediate_size": 8}}),
        ("gemma4", "vocab_size_per_layer_input", 500),
        ("nemotron_h", "layers_block_type", ["mamba", "conv"]),
        ("glm4_moe_lite", "mlp_layer_types", ["dense"]),
        ("minimax_m2", "qk_norm_type", "per_head"),
        ("smollm3", "no_rope_layers", [1]),
    ],
)
def test_settings_that_we_dont_implement_are_named(tiny, name, key, value):
    overrides = ["--config-overrides", json.dumps({key: value})]
    assert f": {key} is " in chorus("generate", "--model", tiny / name, *overrides, code=1).stderr
