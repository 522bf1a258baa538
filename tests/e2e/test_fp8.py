"""An FP8 checkpoint gives the same bytes as its weights do when torch has widened them."""

import json
import re
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support.cli import DETAILS, chorus, generate, token_rows
from support.models import (
    assert_matches_transformers,
    copy_model,
    edit_json,
    edit_weights,
    load_reference,
)
from support.published import published_model

ROWS = token_rows([3, 45])
FLAGS = [*DETAILS, "--max-new-tokens", 4, "--top-n-logprobs", 2]
# As in published checkpoints, the embeddings, routers, convolutions and smallest matrices are not.
QUANTISED = re.compile(r"(_proj|_proj_with_mqa|_qkv|_z|_linear|\.w\d)(\.weight)?$")
WHOLE = 1 << 20
PLAIN = dict(quant_method="fp8", fmt="e4m3", activation_scheme="dynamic")
BLOCKS = PLAIN | dict(weight_block_size=[128, 128])


def compressed_tensors(**weights):
    scheme = dict(type="float", num_bits=8, symmetric=True, dynamic=False) | weights
    group = dict(targets=["Linear"], weights=scheme, input_activations=scheme | dict(dynamic=True))
    settings = dict(quant_method="compressed-tensors", format="float-quantized", ignore=["lm_head"])
    return settings | dict(
        config_groups={"group_0": group}, sparsity_config={}, transform_config={}
    )


def quantise(model, settings, block, suffix="_scale_inv", dtype=torch.float32, store=lambda s: s):
    """Gives each `block` a scale of `dtype`, and returns a twin that holds the widened weights."""
    twin, widened = copy_model(model, "twin"), {}

    def edit(tensors):
        for name in list(filter(QUANTISED.search, tensors)):
            weight = tensors[name].float()
            sizes = zip(weight.shape[-2:], block, strict=True)
            rows, columns = (torch.arange(size) // step for size, step in sizes)
            # Scales differ widely, so that no value passes with its neighbour's.
            grid = torch.rand(*weight.shape[:-2], rows[-1] + 1, columns[-1] + 1)
            scales = (weight.abs().max() / 200 * 16**grid).to(dtype)
            spread = scales.float()[..., rows, :][..., columns]
            tensors[name] = (weight / spread).to(torch.float8_e4m3fn)
            tensors[name + suffix] = store(scales)
            widened[name] = tensors[name].float() * spread

    edit_weights(model, edit)
    edit_json(model / "config.json", quantization_config=settings)
    edit_weights(twin, lambda tensors: tensors.update(widened))
    return twin


def output(model, *flags, **options):
    job = generate(model, ROWS, *FLAGS, "--no-quantize-activations", *flags, **options)
    assert "has no use for" not in job.stderr
    return job.data


def refusal(model):
    return chorus("generate", "--model", model, code=1).stderr


@pytest.mark.parametrize(
    ("name", "scale_dtype", "dtype"),
    [
        ("DeepSeek-V3", torch.float32, "fp32"),
        ("DeepSeek-V3", torch.float8_e8m0fnu, "bf16"),
        ("Qwen3-30B-A3B", torch.bfloat16, "bf16"),
        ("Qwen3.5-35B-A3B-FP8", torch.bfloat16, "fp16"),
    ],
)
def test_published_blocks_with_ragged_edges(llama, name, scale_dtype, dtype):
    model = published_model(name, llama)
    twin = quantise(model, BLOCKS, (128, 128), dtype=scale_dtype)
    assert output(model, "--dtype", dtype) == output(twin, "--dtype", dtype)


def test_transformers_widens_in_the_same_way(llama):
    model = published_model("Qwen3-30B-A3B", llama)
    # It reads no ragged blocks.
    quantise(model, PLAIN | dict(weight_block_size=[16, 16], dequantize=True), (16, 16))
    output(model, "--dtype", "fp32")
    assert_matches_transformers(model, "out.jsonl", "--greedy")


@pytest.mark.parametrize(
    ("name", "layout", "ranks"),
    [("DeepSeek-V3", "--tp 3", 3), ("Qwen3.5-35B-A3B", "--tp 2 --ep 2 --etp 2", 4)],
)
def test_shares_and_stacked_experts_that_cut_blocks(llama, name, layout, ranks):
    model = published_model(name, llama)
    twin = quantise(model, PLAIN | dict(weight_block_size=[20, 28]), (20, 28))
    assert output(model, *layout.split(), ranks=ranks) == output(twin)


CHANNELS = compressed_tensors(strategy="channel")
SCHEMES = {
    "channels": (CHANNELS, (1, WHOLE), lambda scales: scales),
    "flat channels": (CHANNELS, (1, WHOLE), lambda scales: scales[..., 0]),
    "fbgemm": (dict(quant_method="fbgemm_fp8"), (1, WHOLE), lambda scales: scales),
    "tensors": (compressed_tensors(strategy="tensor"), (WHOLE, WHOLE), lambda s: s[..., 0]),
    "scalars": (PLAIN, (WHOLE, WHOLE), lambda scales: scales[..., 0, 0]),
    "squeezed blocks": (
        dict(quant_method="modelopt", quant_algo="FP8_PB_WO"),
        (128, 128),
        torch.squeeze,
    ),
    "blocks": (compressed_tensors(strategy="block", block_structure=[7, 64]), (7, 64), lambda s: s),
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_other_scales(llama, scheme):
    settings, block, store = SCHEMES[scheme]
    model = published_model("granite-4.0-h-tiny", llama)
    twin = quantise(model, settings, block, "_scale", store=store)
    unused = ["q_proj.input_scale", "k_scale", "v_scale"]
    edit_weights(
        model,
        lambda ts: ts.update({f"model.layers.1.self_attn.{n}": torch.ones(1) for n in unused}),
    )
    assert output(model, "--dtype", "fp32") == output(twin, "--dtype", "fp32")


def load(folder):
    return safetensors.torch.load_file(Path(folder, "model.safetensors"))


@pytest.mark.parametrize(
    ("flags", "dtype"), [([], torch.bfloat16), (["--dtype", "fp32"], torch.float32)]
)
def test_convert_widens_every_code_and_leaves_the_rest(llama, flags, dtype):
    model = published_model("DeepSeek-V3", llama)
    expected = load(quantise(model, BLOCKS, (128, 128)))
    name = "model.layers.0.mlp.up_proj.weight"
    codes = torch.arange(expected[name].numel()).byte().view(torch.float8_e4m3fn)
    changes = {name: codes.view_as(expected[name]), name + "_scale_inv": torch.full([2, 2], 0.3)}
    edit_weights(model, lambda tensors: tensors.update(changes))
    expected[name] = changes[name].float() * torch.tensor(0.3)
    expected = {
        key: tensor.to(dtype) if QUANTISED.search(key) else tensor
        for key, tensor in expected.items()
        if not key.startswith("model.layers.2.")
    }

    notices = chorus("convert", "--model", model, "--output", "saved", "--tp", 2, *flags).stderr
    assert "weights are widened" in notices and "multi-token prediction" in notices
    chorus("convert", "--megatron-model-path", "saved", "--output", "back")
    chorus("convert", "--model", model, "--to", "hf", "--output", "direct", *flags)
    for folder in ("back", "direct"):
        torch.testing.assert_close(load(folder), expected, rtol=0, atol=0, equal_nan=True)
        config = json.loads(Path(folder, "config.json").read_text())
        assert "quantization_config" not in config and f"torch.{config['torch_dtype']}" == str(
            dtype
        )
    assert load_reference("back").config.model_type == "deepseek_v3"


def test_faulty_scales_are_named(llama):
    model = published_model("Qwen3-30B-A3B", llama)
    quantise(model, BLOCKS, (128, 128))
    weight = "model.layers.1.mlp.experts.5.down_proj.weight"
    scale = weight + "_scale_inv"
    for changes, message in [
        ({scale: torch.ones(1, 2)}, f"{scale} has shape [1, 2], and config.json calls for [2, 1]"),
        ({scale: torch.ones(2, 1, dtype=torch.int32)}, f"{scale} is I32"),
    ]:
        edit_weights(model, lambda tensors, changes=changes: tensors.update(changes))
        assert message in refusal(model)
    edit_weights(model, lambda tensors: tensors.pop(scale))
    assert f"{weight} is F8_E4M3, and has no {scale}" in refusal(model)
    edit_weights(model, lambda ts: ts.update({weight: ts[weight].to(torch.float8_e5m2)}))
    assert f"{weight} is F8_E5M2" in refusal(model)


def test_other_kinds_of_fp8_are_refused_by_name(llama):
    model = published_model("Qwen3-30B-A3B", llama)
    for settings, named in [
        (BLOCKS | dict(fmt="e5m2"), 'fmt is "e5m2"'),
        (BLOCKS | dict(expert_dtype="int4"), 'expert_dtype is "int4"'),
        (BLOCKS | dict(weight_block_size=[128]), "weight_block_size is"),
    ]:
        edit_json(model / "config.json", quantization_config=settings)
        assert named in refusal(model)
