"""Packs a model's matrices in each quantised format, and widens them again.

compressed-tensors does both for its own formats. The packers for AWQ, GPTQ and ModelOpt are written
here, as those libraries need Triton or CUDA to install, or take seconds to import.
"""

import json
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import QuantizationConfig, QuantizationScheme, dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from support.models import copy_model, edit_json, edit_weights, random_model

PROJECTION = re.compile(r"_proj\.weight$")
# Each packed model has one matrix that stays in 16 bits.
LEFT = "model.layers.1.self_attn.o_proj"
# Three ranks' shares of these widths cut groups of 16 and of 32.
SIZES = dict(vocab_size=521, hidden_size=128, num_hidden_layers=2, intermediate_size=160)
SIZES |= dict(num_attention_heads=4, num_key_value_heads=2, head_dim=40, eos_token_id=2)
EXPERTS = dict(num_experts=6, num_experts_per_tok=2, moe_intermediate_size=64)


def small_model(folder, tokenizer_from, kind):
    if kind == "dense":
        return random_model(folder, tokenizer_from, "llama", **SIZES)
    return random_model(folder, tokenizer_from, "qwen3_moe", **SIZES, **EXPERTS)


@dataclass
class Format:
    settings: dict
    # From a module's name and weight to its tensors, and the fp32 values that those stand for.
    pack: Callable
    own_file: str = ""  # has the settings, in place of config.json


def quantize(model, form):
    """Packs `model` in place, and returns a twin that holds the widened weights."""
    twin, widened = copy_model(model, "twin"), {}

    def edit(tensors):
        for name in list(filter(PROJECTION.search, tensors)):
            module = name.removesuffix(".weight")
            if module == LEFT:
                continue
            weight = tensors.pop(name)
            # Scales differ widely, so that no value passes with its neighbour's.
            spread = 2 ** (torch.rand(weight.shape[0], 1) + torch.rand(weight.shape[1]) - 1)
            packed, widened[name] = form.pack(module, (weight * spread).bfloat16())
            tensors |= {f"{module}.{key}": tensor.contiguous() for key, tensor in packed.items()}

    edit_weights(model, edit)
    if form.own_file:
        (model / form.own_file).write_text(json.dumps(form.settings))
    else:
        edit_json(model / "config.json", quantization_config=form.settings)
    edit_weights(twin, lambda ts: ts.update({k: v.contiguous() for k, v in widened.items()}))
    return twin


def column_order(module, columns):
    """Matrices with the same inputs get the same order, as they do from calibration."""
    seed = zlib.crc32(module.rpartition(".")[0].encode())
    return torch.randperm(columns, generator=torch.Generator().manual_seed(seed))


def extremes(weight, args):
    rows, columns = weight.shape
    shape = {"tensor": (rows, columns), "channel": (1, columns), "block": args.block_structure}
    height, width = shape.get(args.strategy, (1, args.group_size))
    padded = torch.nn.functional.pad(weight, (0, -columns % width, 0, -rows % height))
    blocks = padded.unflatten(1, (-1, width)).unflatten(0, (-1, height))
    least, most = blocks.amin((1, 3)), blocks.amax((1, 3))
    return (least[0], most[0]) if args.strategy == "tensor" else (least, most)


@torch.compiler.set_stance("force_eager")  # or the library compiles its rounding to FP4
def compress(weight, scheme):
    args, state = scheme.weights, {"weight": weight}
    if args.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    whole = state.get("weight_global_scale")
    scale, zero = calculate_qparams(*extremes(weight, args), args, whole)
    state |= {"weight_scale": scale, "weight_zero_point": zero}
    compressor = BaseCompressor.get_value_from_registry(scheme.format)
    packed = compressor.compress(state, scheme)
    if whole is None:
        wide = {} if args.scale_dtype else {"weight_scale": scale.float()}
        return packed, compressor.decompress(packed | wide, scheme)["weight"].float()

    # The library gives bf16, and divides where chorus multiplies by the reciprocal.
    codes = unpack_fp4_from_uint8(packed["weight_packed"], *weight.shape, torch.float32)
    widened = dequantize(codes, packed["weight_scale"].float() * (1 / whole), args=args)
    rounded = compressor.decompress(packed, scheme)["weight"].float()
    torch.testing.assert_close(widened, rounded, rtol=2**-8, atol=0)
    return packed, widened


def scheme(storage, kind, bits, strategy, inputs=None, targets=("Linear",), **more):
    weights = dict(type=kind, num_bits=bits, strategy=strategy, **more)
    return QuantizationScheme(
        targets=list(targets), weights=weights, input_activations=inputs, format=storage
    )


def compressed(*schemes):
    """The last scheme is for the modules that the others' patterns leave."""
    config = QuantizationConfig(
        config_groups={f"group_{i}": one for i, one in enumerate(schemes)},
        format=schemes[0].format if len(schemes) == 1 else "mixed-precision",
        quantization_status="compressed",
        ignore=["lm_head", LEFT],
    )

    def pack(module, weight):
        named = (one for one in schemes[:-1] if re.match(one.targets[0][3:], module))
        return compress(weight, next(named, schemes[-1]))

    return Format(config.model_dump(mode="json"), pack)


def reordered(form):
    """As compressed-tensors stored actorder="group", which its later releases no longer write."""

    def pack(module, weight):
        order = column_order(module, weight.shape[1])
        packed, widened = form.pack(module, weight[:, order])
        places = order.argsort()
        codes = unpack_from_int32(packed["weight_packed"], 4, weight.shape)[:, places]
        packed |= {"weight_packed": pack_to_int32(codes, 4), "weight_g_idx": (places // 32).int()}
        return packed, widened[:, places]

    form.settings["config_groups"]["group_0"]["weights"]["actorder"] = "group"
    return Format(form.settings, pack)


def round_groups(weight, bits, group_of, symmetric):
    """Returns unsigned codes, fp16 scales and zeros, and their values. Rows are outputs."""
    weight, top = weight.float(), 2**bits - 1
    groups = [weight[:, group_of == group] for group in range(group_of.max() + 1)]
    least = torch.stack([group.amin(1) for group in groups], 1).clamp(max=0)
    most = torch.stack([group.amax(1) for group in groups], 1).clamp(min=0)
    scales = ((2 * torch.maximum(-least, most) if symmetric else most - least) / top).half()
    zeros = torch.full(scales.shape, 2 ** (bits - 1)) if symmetric else (-least / scales).round()
    zeros = zeros.clamp(0, top).long()
    scale, zero = scales[:, group_of].float(), zeros[:, group_of]
    codes = ((weight / scale).round() + zero).clamp(0, top).long()
    return codes, scales, zeros, (codes - zero) * scale


def into_words(values, bits, order=None):
    """Packs the last axis. `order` lists the values of a word from its lowest bits up."""
    fields = values.unflatten(-1, (-1, 32 // bits))[..., order or slice(None)]
    return (fields << torch.arange(0, 32, bits)).sum(-1).int()


def awq(group_size):
    def pack(_, weight):
        group_of = torch.arange(weight.shape[1]) // group_size
        codes, scales, zeros, widened = round_groups(weight, 4, group_of, symmetric=False)
        qweight, qzeros = (into_words(t.T, 4, [0, 2, 4, 6, 1, 3, 5, 7]) for t in (codes, zeros))
        return dict(qweight=qweight, qzeros=qzeros, scales=scales.T), widened

    settings = dict(quant_method="awq", bits=4, group_size=group_size, version="gemm")
    return Format(settings | dict(zero_point=True, modules_to_not_convert=[LEFT]), pack)


def gptq(bits, group_size, sym, desc_act=False, version="gptq", own_file=""):
    def pack(module, weight):
        rows, columns = weight.shape
        places = column_order(module, columns) if desc_act else torch.arange(columns)
        group_of = places // (group_size if group_size > 0 else columns)
        codes, scales, zeros, widened = round_groups(weight, bits, group_of, sym)
        qzeros = into_words(zeros.T - int(version == "gptq"), bits)
        packed = dict(qweight=into_words(codes, bits).T, qzeros=qzeros, scales=scales.T)
        if own_file:  # AutoGPTQ of those days gave every matrix a bias
            packed["bias"] = torch.zeros(rows).half()
        return packed | dict(g_idx=group_of.int()), widened

    settings = dict(bits=bits, group_size=group_size, sym=sym, desc_act=desc_act)
    if not own_file:
        settings |= dict(quant_method="gptq", checkpoint_format=version, dynamic={f"-:{LEFT}": {}})
    return Format(settings, pack, own_file)


def modelopt_fp8(_, weight):
    scale = weight.float().abs().max() / 448
    codes = (weight.float() / scale).to(torch.float8_e4m3fn)
    packed = dict(weight=codes, weight_scale=scale, input_scale=torch.tensor(0.1))
    return packed, codes.float() * scale


def modelopt_nvfp4(_, weight):
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    groups = weight.float().unflatten(1, (-1, 16))
    whole = groups.abs().max() / (6 * 448)
    scales = (groups.abs().amax(2) / (6 * whole)).to(torch.float8_e4m3fn)
    step = (scales.float() * whole)[..., None]
    nearest = ((groups / step).abs()[..., None] - levels).abs().argmin(-1)
    codes = (nearest + 8 * (groups < 0)).flatten(1).byte()
    packed = dict(weight=codes[:, ::2] | codes[:, 1::2] << 4, weight_scale=scales)
    packed |= dict(weight_scale_2=whole, input_scale=torch.tensor(0.1))
    return packed, (levels[nearest].copysign(groups) * step).flatten(1)


def modelopt(algorithm, pack, own_file="", **more):
    settings = dict(quant_algo=algorithm, **more)
    if not own_file:
        return Format(settings | dict(quant_method="modelopt", ignore=["lm_head", LEFT]), pack)
    settings |= dict(kv_cache_quant_algo="FP8", exclude_modules=["lm_head", LEFT + "*"])
    return Format(dict(producer=dict(name="modelopt"), quantization=settings), pack, own_file)


def modelopt_mixed():
    fp4 = dict(quant_algo="NVFP4", group_size=16)
    layers = {f"model.layers.{i}.self_attn": dict(quant_algo="FP8") for i in range(2)}
    layers |= {f"model.layers.{i}.mlp": fp4 for i in range(2)}

    def pack(module, weight):
        return (modelopt_nvfp4 if ".mlp." in module else modelopt_fp8)(module, weight)

    return modelopt("MIXED_PRECISION", pack, quantized_layers=layers)


PACKED, NAIVE, FLOATS = "pack-quantized", "naive-quantized", "float-quantized"
INT8_INPUTS = dict(type="int", num_bits=8, strategy="token", dynamic=True)
FP8_INPUTS = INT8_INPUTS | dict(type="float")
ASYMMETRIC = dict(symmetric=False)
MX = dict(group_size=32, scale_dtype=torch.uint8)
NV = dict(group_size=16, scale_dtype=torch.float8_e4m3fn)
FORMATS = {
    "fp8-channel": compressed(scheme(FLOATS, "float", 8, "channel", FP8_INPUTS)),
    "fp8-block": compressed(scheme(FLOATS, "float", 8, "block", block_structure=[64, 64])),
    "int8-channel": compressed(scheme("int-quantized", "int", 8, "channel", INT8_INPUTS)),
    "int8-tensor-zeros": compressed(scheme(NAIVE, "int", 8, "tensor", **ASYMMETRIC)),
    "int8-group-zeros": compressed(scheme(PACKED, "int", 8, "group", group_size=32, **ASYMMETRIC)),
    "int4-group": compressed(scheme(PACKED, "int", 4, "group", group_size=32)),
    "int4-channel-zeros": compressed(scheme(PACKED, "int", 4, "channel", **ASYMMETRIC)),
    "int4-in-bytes": compressed(scheme(NAIVE, "int", 4, "group", group_size=8, **ASYMMETRIC)),
    "int4-reordered": reordered(compressed(scheme(PACKED, "int", 4, "group", group_size=32))),
    "mxfp4": compressed(scheme("mxfp4-pack-quantized", "float", 4, "group", **MX)),
    "mxfp8": compressed(scheme("mxfp8-quantized", "float", 8, "group", **MX)),
    "nvfp4": compressed(scheme("nvfp4-pack-quantized", "float", 4, "tensor_group", **NV)),
    "mixed": compressed(
        scheme(PACKED, "int", 4, "group", targets=[r"re:.*\.mlp\."], group_size=16, **ASYMMETRIC),
        scheme(PACKED, "int", 8, "channel", targets=[r"re:.*\.v_proj$"]),
        scheme(FLOATS, "float", 8, "tensor", FP8_INPUTS),
    ),
    "awq": awq(32),
    "gptq4": gptq(4, 64, sym=True, own_file="quantize_config.json"),
    "gptq4-reordered": gptq(4, 32, sym=False, desc_act=True),
    "gptq8-v2": gptq(8, 32, sym=False, version="gptq_v2"),
    "gptq8-rows": gptq(8, -1, sym=True),
    "modelopt-fp8": modelopt("FP8", modelopt_fp8),
    "modelopt-nvfp4": modelopt("NVFP4", modelopt_nvfp4, "hf_quant_config.json", group_size=16),
    "modelopt-mixed": modelopt_mixed(),
}
