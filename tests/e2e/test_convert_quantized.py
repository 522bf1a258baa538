"""`chorus convert --quantize` writes what a job computes with, and transformers loads it."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from support.cli import DETAILS, chorus, generate, token_rows
from support.families import OTHER_MODELS
from support.matrix import FULL_MATRIX, with_quick
from support.models import assert_matches_transformers, load_reference, random_model
from support.published import published_model
from support.quantized import SIZES, small_model

ROWS = token_rows([3, 37])
FLAGS = [*DETAILS, "--max-new-tokens", 3, "--top-n-logprobs", 2]
# The relative RMS error of rounding normal values: half a step of a row's or a group's range, or
# three bits of fraction.
ERROR = {"int8": 0.012, "int4": 0.11, "fp8": 0.036}
WIDE = ("embed_tokens", "lm_head", ".gate.", "router", "shared_expert_gate", "kv_b_proj")
WIDE += ("in_proj_a", "in_proj_b", "conv1d")
CASES = [(name, code) for name in ("llama", "qwen3_5_moe") for code in ERROR]
CASES += [
    ("qwen2", "int8"),
    ("mixtral", "fp8"),
    ("deepseek_v3", "int8"),
    ("granite_hybrid", "int4"),
]


def convert(model, code, *flags, folder="packed", source="--model", **options):
    arguments = [source, model, "--to", "hf", "--quantize", code, "--output", folder, *flags]
    return chorus("convert", *arguments, **options).stderr


def output(model, *flags):
    return generate(model, ROWS, *FLAGS, *flags).data


def stored(folder):
    return safetensors.torch.load_file(Path(folder, "model.safetensors"))


def widen_with_transformers(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    config.quantization_config["dequantize"] = True
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, config=config, dtype=torch.bfloat16, output_loading_info=True
    )
    assert not any(report.values()), report
    return model.float().state_dict()


def assert_both_widen_alike():
    chorus("convert", "--model", "packed", "--to", "hf", "--output", "wide")
    weights, ours = widen_with_transformers("packed"), load_reference("wide").state_dict()
    torch.testing.assert_close(weights, ours, rtol=0, atol=0)
    return weights


def assert_same_bytes(model, code):
    flags = ["--quantize", code]
    assert output("packed", *flags) == output(model, *flags)


@pytest.mark.parametrize(
    ("name", "code"),
    with_quick(
        CASES,
        ("llama", "int4"),
        ("mixtral", "fp8"),
        ("deepseek_v3", "int8"),
        ("qwen3_5_moe", "int4"),
    ),
)
def test_transformers_and_chorus_read_the_same_weights(tiny, name, code):
    notices = convert(tiny / name, code)
    weights = assert_both_widen_alike()
    for key, original in load_reference(tiny / name).state_dict().items():
        error = (weights[key] - original).norm() / original.norm()
        stays = original.dim() == 1 or any(word in key for word in WIDE)
        if stays or (name == "granite_hybrid" and ".experts." in key):
            assert weights[key].equal(original), key
        else:
            assert 0 < error < ERROR[code], key
    assert ("experts are not quantised" in notices) == (name == "granite_hybrid")

    if "rounded symmetrically" in notices:
        assert code == "int4" and any(".experts." in key for key in weights)
    else:
        assert_same_bytes(tiny / name, code)


@FULL_MATRIX
@pytest.mark.parametrize("name", OTHER_MODELS)
def test_other_families(tiny, name):
    notices = convert(tiny / name, "int8")
    assert_both_widen_alike()
    assert ("experts are not quantised" in notices) == (name in ("gemma4_moe", "gpt_oss"))
    assert_same_bytes(tiny / name, "int8")


@pytest.mark.parametrize(("kind", "code"), [("dense", "int4"), ("moe", "int8")])
def test_transformers_runs_it_as_it_is(llama, kind, code):
    model = small_model("model", llama, kind)
    load_reference(model).save_pretrained(model)  # in fp32, as the reference runs
    convert(model, code)
    output("packed", "--dtype", "fp32")
    assert_matches_transformers("packed", "out.jsonl", "--greedy")


@pytest.mark.parametrize("code", ERROR)
def test_transformers_runs_experts_in_their_own_dtype(llama, code):
    model = small_model("model", llama, "moe")
    convert(model, code)
    tokens = torch.tensor([ROWS[1]["prompt_token_ids"]])
    logits = transformers.AutoModelForCausalLM.from_pretrained("packed")(tokens).logits
    assert logits.dtype == torch.bfloat16 and logits.isfinite().all()


def test_megatron_weights_give_the_same_file(llama):
    model = small_model("model", llama, "moe")
    chorus("convert", "--model", model, "--output", "saved", "--tp", 2, "--ep", 2)
    convert(model, "int4")
    convert("saved", "int4", folder="back", source="--megatron-model-path")
    torch.testing.assert_close(stored("back"), stored("packed"), rtol=0, atol=0)


@pytest.mark.parametrize(("code", "width"), [("int8", 4133), ("int4", 4128)])
def test_matrices_of_several_blocks_and_odd_sizes(llama, code, width):
    sizes = SIZES | dict(num_hidden_layers=1, intermediate_size=width, head_dim=26)
    model = random_model("model", llama, "llama", **sizes)
    convert(model, code)
    assert_same_bytes(model, code)
    assert_both_widen_alike()


def test_what_the_format_cannot_hold_stays_as_it_is(llama):
    model = published_model("DeepSeek-V3", llama)
    notices = convert(model, "int4")
    assert "a multiple of 32 columns, so the experts get 8 bits" in notices
    before, after = stored(model), stored("packed")
    ignored = json.loads(Path("packed/config.json").read_text())["quantization_config"]["ignore"]
    for module in ("model.layers.0.mlp.down_proj", "model.layers.1.self_attn.q_b_proj"):
        assert after[f"{module}.weight"].equal(before[f"{module}.weight"]) and module in ignored
    assert "model.layers.0.mlp.up_proj.weight_packed" in after
    assert after["model.layers.1.mlp.experts.0.down_proj.weight_packed"].shape == (160, 48 // 4)
    assert_both_widen_alike()


def test_refusals(tiny, llama):
    def refusal(model, *flags, code):
        arguments = ["--model", model, "--quantize", "int4", "--output", "refused", *flags]
        message = chorus("convert", *arguments, code=code).stderr
        assert not list(Path().glob("refused*"))
        return message

    assert "--quantize needs --to hf" in refusal(llama, code=2)
    assert "Conv1D" in refusal(tiny / "gpt2", "--to", "hf", code=1)
    sizes = SIZES | dict(hidden_size=48, head_dim=12, intermediate_size=80)
    narrow = random_model("narrow", llama, "llama", **sizes)
    assert "none of the matrices" in refusal(narrow, "--to", "hf", code=1)
    convert(narrow, "int8")
    assert "quantised already" in refusal("packed", "--to", "hf", code=2)
