"""Checkpoints load however they were saved, and faulty ones are refused by name."""

import json
import os

import pytest
import torch
from support.cli import DETAILS, chorus, generate, token_rows
from support.models import (
    assert_matches_transformers,
    copy_model,
    edit_json,
    edit_weights,
    load_reference,
)

ROWS = token_rows([4, 90])
FLAGS = [*DETAILS, "--temperature", 3, "--top-n-logprobs", 2]
EMBEDDING = "model.embed_tokens.weight"


def output(model, *flags):
    return generate(model, ROWS, *FLAGS, *flags).data


def refusal(model, *flags):
    return chorus("generate", "--model", model, *flags, code=1).stderr


@pytest.mark.parametrize("name", ["qwen3", "gpt2"])
def test_shards_and_other_stored_dtypes(tiny, name):
    model = copy_model(tiny / name)
    (model / "model.safetensors").unlink()
    load_reference(tiny / name).save_pretrained(model, max_shard_size="3MB")
    shards = sorted(model.glob("model-*.safetensors"))
    assert len(shards) > 2
    assert output(model) == output(tiny / name)
    shards[1].unlink()
    assert shards[1].name in refusal(model)


def test_fp16_files_and_rounding_as_torch_rounds(llama):
    def jitter(tensors):
        for name, tensor in tensors.items():
            tensors[name] = tensor.float() * (1 + torch.rand(tensor.shape) / 50)

    exact = copy_model(llama, "exact")
    edit_weights(exact, jitter)
    for flag, dtype in [("fp16", torch.float16), ("bf16", torch.bfloat16)]:
        rounded = copy_model(exact, flag)
        edit_weights(rounded, lambda ts, d=dtype: ts.update({n: t.to(d) for n, t in ts.items()}))
        assert output(rounded, "--dtype", flag) == output(exact, "--dtype", flag)


@pytest.mark.parametrize("name", ["llama", "qwen2"])
def test_both_spellings_of_rope_are_the_same_model(tiny, name):
    model = copy_model(tiny / name)
    rope = json.loads((model / "config.json").read_text())["rope_parameters"]
    theta, rope["type"] = rope.pop("rope_theta"), rope.pop("rope_type")
    edit_json(model / "config.json", rope_parameters=..., rope_theta=theta, rope_scaling=rope)
    assert output(model) == output(tiny / name)

    edit_json(model / "config.json", rope_scaling=None)
    assert output(model) != output(tiny / name)
    assert output(model) == output(tiny / name, "--config-overrides", '{"rope_scaling": null}')
    overrides = json.dumps({"rope_scaling": rope})
    assert output(model, "--config-overrides", overrides) == output(tiny / name)


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_padding_rows_take_no_probability(tiny, name):
    def pad(tensors):
        for key in {EMBEDDING, "lm_head.weight"} & tensors.keys():
            tensors[key] = torch.cat([tensors[key], 100 * torch.randn(119, 256).bfloat16()])

    model = copy_model(tiny / name)
    edit_weights(model, pad)
    assert output(model) == output(tiny / name)
    assert generate(model, ROWS, *FLAGS, "--tp", 2, ranks=2).data == output(tiny / name)


def test_tied_embeddings_under_either_name(llama):
    model = copy_model(llama)
    edit_weights(model, lambda ts: ts.update({"lm_head.weight": ts[EMBEDDING].clone()}))
    assert output(model) == output(llama)
    edit_weights(model, lambda ts: ts.pop(EMBEDDING))
    assert output(model) == output(llama)
    edit_weights(model, lambda ts: ts.update({EMBEDDING: ts["lm_head.weight"].flip(0)}))
    output(model, "--dtype", "fp32")
    assert_matches_transformers(model, "out.jsonl")


def test_faulty_tensors_are_named(llama):
    model, name = copy_model(llama), "model.layers.3.mlp.up_proj.weight"
    edit_weights(model, lambda ts: ts.update({name: ts[name].to(torch.float8_e4m3fn)}))
    assert f"{name} is F8_E4M3" in refusal(model)
    edit_weights(model, lambda ts: ts.update({name: torch.zeros(256, 384)}))
    assert f"{name} has shape [256, 384], and config.json calls for [384, 256]" in refusal(model)
    edit_weights(model, lambda ts: ts.pop(name))
    assert f"{name} is missing" in refusal(model)

    path = model / "model.safetensors"
    os.truncate(path, path.stat().st_size - 1)
    assert str(path) in refusal(model) and "truncated" in refusal(model)
    path.unlink()
    assert "no model.safetensors" in refusal(model)


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("llama", {"model_type": "falcon"}, "falcon"),
        ("llama", {"rope_parameters": {"rope_type": "axial"}}, "axial"),
        ("llama", {"rope_scaling": {"type": "dynamic"}}, "factor"),
        ("llama", {"rope_parameters": {"full_attention": {"rope_theta": 9}}}, "full_attention"),
        ("llama", {"transformers_weights": "ema.safetensors"}, "transformers_weights"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"hidden_act": "xielu"}, "xielu"),
        ("llama", {"quantization_config": {"quant_method": "hqq"}}, "quantization_config"),
        ("llama", {"num_key_value_heads": 3}, "num_key_value_heads"),
        ("llama", {"hidden_size": ...}, "hidden_size"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
    ],
)
def test_settings_that_we_dont_implement_are_named(tiny, name, changes, named):
    model = copy_model(tiny / name)
    edit_json(model / "config.json", **changes)
    message = refusal(model)
    assert "config.json" in message and named in message
