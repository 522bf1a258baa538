"""The quantised forms of gpt-oss, DeepSeek-V4, Kimi K2 and MiniMax-M2, as they are published."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support.cli import DETAILS, chorus, generate, token_rows
from support.emulator import CUDA, emulated
from support.large_configs import config_only, count_parameters
from support.matrix import FULL_MATRIX
from support.models import copy_model, edit_json, edit_weights, random_model
from support.quantized import EXPERTS, SIZES, compressed, scheme
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

ROWS = token_rows([3, 37])
FLAGS = [*DETAILS, "--max-new-tokens", 3, "--top-n-logprobs", 2, "--no-quantize-activations"]
LEFT = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]
MXFP4 = dict(quant_method="mxfp4", modules_to_not_convert=LEFT)
FP8 = dict(quant_method="fp8", fmt="e4m3", activation_scheme="dynamic")
FP8 |= dict(weight_block_size=[128, 128])
INT4 = dict(type="int", num_bits=4, strategy="group", group_size=32, symmetric=True)
KIMI_INT4 = dict(quant_method="compressed-tensors", format="pack-quantized")
KIMI_INT4 |= dict(config_groups={"group_0": dict(targets=["Linear"], weights=INT4)})
KIMI_INT4["ignore"] = ["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*"]
KIMI_INT4["ignore"] += [r"re:.*mlp\.(gate|up|gate_up|down)_proj.*"]
STACK = "model.layers.0.mlp.experts.gate_up_proj"


def random_bytes(*shape, least=0, most=255):
    return torch.randint(least, most + 1, shape, dtype=torch.uint8)


def pack(model, packer, **settings):
    """Packs `model` in place, and returns a twin with the widened weights.

    `packer` gives a tensor's packed tensors and the values that they stand for, or else None.
    """
    twin, widened = copy_model(model, "twin"), {}

    def edit(tensors):
        for name in list(tensors):
            if result := packer(name, tensors[name]):
                del tensors[name]
                tensors |= result[0]
                widened[name] = result[1].contiguous()

    edit_weights(model, edit)
    edit_weights(twin, lambda tensors: tensors.update(widened))
    edit_json(model / "config.json", **settings)
    assert widened
    return twin


def assert_is_its_twin(model, twin):
    """It widens to the twin, gives the same bytes, and takes as much memory as its plan says."""
    chorus("convert", "--model", model, "--to", "hf", "--output", "wide")
    ours, theirs = (safetensors.torch.load_file(f"{at}/model.safetensors") for at in ("wide", twin))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    wide, job = generate(twin, ROWS, *FLAGS), generate(model, ROWS, *FLAGS)
    assert job.data == wide.data and "widened" not in job.stderr
    held = job.record["layout"]["weight_bytes"]
    assert held < 0.8 * wide.record["layout"]["weight_bytes"]
    plan = json.loads(chorus("plan", "--model", model, "--device", "cpu", "--json").stdout)
    assert plan["layouts"][0]["stages"][0]["weight_bytes"] == held
    return job.data


@pytest.fixture
def gpt_oss(llama):
    def packer(name, tensor):
        if tensor.dim() != 3:
            return None
        experts, inputs, outputs = tensor.shape
        blocks = random_bytes(experts, outputs, inputs // 32, 16)
        scales = random_bytes(experts, outputs, inputs // 32, least=120, most=123)
        stored = {f"{name}_blocks": blocks, f"{name}_scales": scales}
        return stored, convert_moe_packed_tensors(blocks, scales)

    sizes = SIZES | dict(num_local_experts=6, num_experts_per_tok=2, sliding_window=9)
    model = random_model("model", llama, "gpt_oss", **sizes)
    return model, pack(model, packer, quantization_config=MXFP4)


def test_gpt_oss(gpt_oss):
    model, twin = gpt_oss
    expected = assert_is_its_twin(model, twin)
    assert generate(model, ROWS, *FLAGS, "--tp", 2, "--etp", 2, ranks=2).data == expected


@FULL_MATRIX
def test_gpt_oss_on_other_layouts_and_in_megatron(gpt_oss):
    model, twin = gpt_oss
    expected = generate(twin, ROWS, *FLAGS).data
    assert generate(model, ROWS, *FLAGS, "--ep", 3, ranks=3).data == expected
    flags = [*FLAGS, *CUDA, "--deterministic"]
    on_gpu = [generate(folder, ROWS, *flags, **emulated()).data for folder in (model, twin)]
    assert on_gpu[0] == on_gpu[1]
    chorus("convert", "--model", model, "--output", "saved", "--ep", 2, "--etp", 2)
    chorus("convert", "--megatron-model-path", "saved", "--output", "back")
    assert generate("back", ROWS, *FLAGS).data == expected


def test_faulty_blocks_are_named(gpt_oss):
    model, _ = gpt_oss
    sound = (model / "model.safetensors").read_bytes()

    def changed(ending, change):
        return lambda t: t.update({STACK + ending: change(t[STACK + ending]).contiguous()})

    for edit, cause in [
        (lambda tensors: tensors.pop(STACK + "_scales"), f"has no {STACK}_scales"),
        (changed("_blocks", lambda t: t.flatten(2)), "not rows of blocks of 16 bytes"),
        (changed("_blocks", lambda t: t.float()), "_blocks is F32"),
        (changed("_scales", lambda t: t[..., 1:]), "_scales has shape [6, 320, 3]"),
    ]:
        edit_weights(model, edit)
        message = chorus("convert", "--model", model, "--output", "wide", code=1).stderr
        assert "model.safetensors" in message and cause in message
        (model / "model.safetensors").write_bytes(sound)


def test_fp4_experts_beside_fp8_as_deepseek_v4_has_them(llama):
    def packer(name, tensor):
        if ".experts." in name:
            rows, columns = tensor.shape
            codes = random_bytes(rows, columns // 2).view(torch.int8)
            scales = random_bytes(rows, columns // 32, least=120, most=123)
        elif name.endswith(("k_proj.weight", "v_proj.weight")) or "q_proj" in name:
            codes = (tensor * 64).to(torch.float8_e4m3fn)
            scales = random_bytes(-(-len(tensor) // 128), 1, least=120, most=122)
        else:
            return None
        scales = scales.view(torch.float8_e8m0fnu)
        values = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.bfloat16)
        return {name: codes, name.replace(".weight", ".scale"): scales}, values

    model = random_model("model", llama, "qwen3_moe", **SIZES | dict(head_dim=64), **EXPERTS)
    settings = FP8 | dict(scale_fmt="ue8m0", modules_to_not_convert=["o_proj"])
    twin = pack(model, packer, quantization_config=settings, expert_dtype="fp4")
    assert_is_its_twin(model, twin)


def test_kimi_has_int4_experts_inside_a_multimodal_model(llama):
    form = compressed(scheme("pack-quantized", "int", 4, "group", group_size=32))

    def packer(name, tensor):
        if ".experts." not in name:
            return None
        module = name.removesuffix(".weight")
        stored, values = form.pack(module, tensor)
        return {f"{module}.{key}": t.contiguous() for key, t in stored.items()}, values.bfloat16()

    sizes = {key: value for key, value in SIZES.items() if key != "head_dim"}
    sizes |= dict(num_key_value_heads=4, q_lora_rank=32, kv_lora_rank=32, first_k_dense_replace=1)
    sizes |= dict(qk_nope_head_dim=16, qk_rope_head_dim=16, v_head_dim=16, n_group=1, topk_group=1)
    sizes |= dict(n_routed_experts=12, num_experts_per_tok=2, moe_intermediate_size=64)
    model = random_model("model", llama, "deepseek_v3", **sizes)
    twin = pack(model, packer, quantization_config=KIMI_INT4, model_type="kimi_k2")
    text = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(dict(model_type="kimi_k25", text_config=text)))

    def wrap(tensors):
        for name in list(tensors):
            tensors["language_model." + name] = tensors.pop(name)
        tensors["vision_tower.patch_embed.proj.weight"] = torch.ones(4)

    edit_weights(model, wrap)
    assert_is_its_twin(model, twin)
    assert json.loads(Path("wide/config.json").read_text())["model_type"] == "kimi_k2"


@pytest.mark.parametrize(
    ("name", "settings", "gpus", "expert_values", "expert_bytes", "other_bytes"),
    [
        ("gpt-oss-120b", MXFP4, 1, 36 * 128 * 3 * 2880 * 2880, 1 / 2 + 1 / 32, 2),
        ("kimi-k2", KIMI_INT4, 8, 60 * 384 * 3 * 7168 * 2048, 1 / 2 + 2 / 32, 2),
        # MiniMax spells the format in this way.
        (
            "kimi-k2",
            FP8 | dict(fmt="float8_e4m3fn"),
            16,
            60 * 384 * 3 * 7168 * 2048,
            1 + 4 / 128,
            1,
        ),
    ],
    ids=["mxfp4", "int4", "fp8"],
)
def test_plans(name, settings, gpus, expert_values, expert_bytes, other_bytes):
    model = config_only(name)
    others = count_parameters(model) - expert_values
    edit_json(model / "config.json", quantization_config=settings)
    sizes = ["--gpus", gpus, "--tp", 1, "--pp", gpus, "--ep", 1]
    done = chorus("plan", "--model", model, "--gpu", "h200", "--json", *sizes)
    [layout] = json.loads(done.stdout)["layouts"]
    weights = sum(stage["weight_bytes"] for stage in layout["stages"])
    assert weights == pytest.approx(expert_values * expert_bytes + others * other_bytes, rel=0.01)
