"""A quantised checkpoint runs as its weights do when its makers' rules have widened them."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support.cli import DETAILS, chorus, generate, instruction_sets_with_fma, token_rows
from support.emulator import CUDA, emulated
from support.matrix import with_quick
from support.models import assert_matches_transformers, copy_model, edit_json, edit_weights
from support.quantized import FORMATS, Format, gptq, quantize, small_model

ROWS = token_rows([3, 37, 9])
FLAGS = [*DETAILS, "--max-new-tokens", 3, "--top-n-logprobs", 2]
PLAIN_INPUTS = "--no-quantize-activations"
KINDS = ["dense", "moe"]
CASES = [(name, kind) for name in FORMATS for kind in KINDS]
ALTERNATING = [(name, KINDS[i % 2]) for i, name in enumerate(FORMATS)]
UP = "model.layers.0.mlp.up_proj"


@pytest.fixture(scope="module")
def originals(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    return {kind: small_model(folder / kind, tiny / "llama", kind) for kind in KINDS}


@pytest.fixture
def packed(originals):
    def make(form, kind="dense"):
        torch.manual_seed(0)
        model = copy_model(originals[kind])
        return model, quantize(model, FORMATS[form] if isinstance(form, str) else form)

    return make


def output(model, *flags, **options):
    return generate(model, ROWS, *FLAGS, *flags, **options).data


def load(folder):
    return safetensors.torch.load_file(Path(folder, "model.safetensors"))


def assert_widens_to(model, twin):
    chorus("convert", "--model", model, "--to", "hf", "--output", "wide", "--dtype", "fp32")
    torch.testing.assert_close(load("wide"), load(twin), rtol=0, atol=0)
    assert "quantization_config" not in json.loads(Path("wide/config.json").read_text())


def refusal(model):
    return chorus("generate", "--model", model, code=1).stderr


@pytest.mark.parametrize(("name", "kind"), with_quick(CASES, *ALTERNATING))
def test_each_format_is_its_widened_weights(packed, name, kind):
    model, twin = packed(name, kind)
    assert_widens_to(model, twin)
    assert output(model, PLAIN_INPUTS) == output(twin)
    output(model, PLAIN_INPUTS, "--dtype", "fp32")
    assert_matches_transformers(twin, "out.jsonl", "--greedy")


@pytest.mark.parametrize(
    ("name", "kind"), with_quick(ALTERNATING, ("awq", "moe"), ("int4-reordered", "dense"))
)
def test_bytes_dont_depend_on_the_layout(packed, name, kind):
    model, _ = packed(name, kind)
    sets = instruction_sets_with_fma(model)
    cache = ["fp8", "int8"][list(FORMATS).index(name) // 2 % 2]
    eight_bits = ["--quantize-activations", "--kv-cache-dtype", cache]
    for ranks, flags in [(2, [PLAIN_INPUTS]), (3, eight_bits)]:
        layout = ["--tp", ranks, "--max-batch-size", ranks - 1]
        layout += ["--ep", ranks] if kind == "moe" else []
        layout += ["--instruction-set", sets[(1 - ranks) % len(sets)]]
        assert output(model, *flags, *layout, ranks=ranks) == output(model, *flags), layout


@pytest.mark.parametrize(
    ("name", "kind"), [("nvfp4", "dense"), ("gptq4-reordered", "moe"), ("mixed", "dense")]
)
def test_shares_that_cut_groups(packed, name, kind):
    model, twin = packed(name, kind)
    output(model, PLAIN_INPUTS, "--dtype", "fp32", "--no-deterministic", "--tp", 3, ranks=3)
    assert_matches_transformers(twin, "out.jsonl", "--greedy")


@pytest.mark.parametrize(
    ("name", "kind"), with_quick(CASES, ("mixed", "moe"), ("modelopt-nvfp4", "dense"))
)
def test_on_the_emulated_gpu(packed, name, kind):
    model, twin = packed(name, kind)
    flags = [*CUDA, "--deterministic"]
    widened = output(twin, *flags, **emulated())
    assert output(model, *flags, PLAIN_INPUTS, **emulated()) == widened
    assert_matches_transformers(twin, "out.jsonl", "--greedy", "--dtype", "bf16")


def test_a_symmetric_gptq_keeps_zeros_that_are_not_the_usual_one(packed):
    form = gptq(4, 16, sym=False)

    def pack(module, weight):
        weight[::3] = weight[::3].abs()  # a zero of 0 borrows from the next in its word
        return form.pack(module, weight)

    model, twin = packed(Format(form.settings | dict(sym=True), pack))
    assert_widens_to(model, twin)
    assert output(model) == output(twin)


def changed(key, change):
    return lambda tensors: tensors.update({f"{UP}.{key}": change(tensors.get(f"{UP}.{key}"))})


def dropped(key):
    return lambda tensors: tensors.pop(f"{UP}.{key}")


FAULTS = {
    "gptq4-reordered": [
        (changed("g_idx", lambda t: t + 1), "in group 4, and there are 4"),
        (changed("g_idx", lambda t: t - 1), "in group -1"),
        (changed("g_idx", lambda t: t[:64]), "g_idx has shape [64], and config.json calls for"),
        (changed("g_idx", lambda t: t.float()), "g_idx is F32"),
        (dropped("g_idx"), "has no g_idx"),
        (dropped("qzeros"), "has no qzeros"),
        (changed("qweight", lambda t: t.flatten()), "qweight is I32, and is no matrix"),
        (changed("weight", lambda _: torch.ones(160, 128)), "the same weight"),
        (changed("bias", lambda _: torch.ones(160)), f"no use for tensor {UP}.bias"),
    ],
    "awq": [
        (changed("scales", lambda t: t.T.contiguous()), "[160, 4], and config.json calls for [4, "),
        (changed("qzeros", lambda t: t[:, 1:].contiguous()), "qzeros has shape [4, 19]"),
        (dropped("scales"), "has no scales"),
    ],
    "int4-channel-zeros": [
        (changed("weight_shape", lambda t: t * 2), "doesn't hold the [320, 256] values"),
        (dropped("weight_shape"), f"has no {UP}.weight_shape"),
        (dropped("weight_zero_point"), f"has no {UP}.weight_zero_point"),
    ],
    "int4-in-bytes": [(changed("weight", lambda t: t * 2), "needs more than 4 bits")],
    "modelopt-nvfp4": [
        (dropped("weight_scale_2"), f"has no {UP}.weight_scale_2"),
        (changed("weight_scale", lambda t: t.view(torch.uint8)), "weight_scale is U8"),
        (changed("pre_quant_scale", lambda _: torch.ones(128)), "pre_quant_scale scales the"),
    ],
}


@pytest.mark.parametrize("name", FAULTS)
def test_faulty_tensors_are_named(packed, name):
    model, _ = packed(name)
    sound = (model / "model.safetensors").read_bytes()
    for edit, cause in FAULTS[name]:
        edit_weights(model, edit)
        message = chorus("convert", "--model", model, "--output", "wide", code=1).stderr
        assert "model.safetensors" in message and UP in message and cause in message
        (model / "model.safetensors").write_bytes(sound)


def test_an_expert_with_its_groups_in_order_stays_quantised_beside_reordered_ones(packed):
    in_order, reordered = gptq(4, 32, sym=False), gptq(4, 32, sym=False, desc_act=True)

    def pack(module, weight):
        return (in_order if ".experts.1." in module else reordered).pack(module, weight)

    model, twin = packed(Format(reordered.settings, pack), "moe")
    job = generate(model, ROWS, *FLAGS)
    assert "widened" not in job.stderr and job.data == output(twin)


def test_tensors_of_one_matrix_that_differ_are_widened_with_a_notice_and_planned_so(packed):
    form = gptq(4, 32, sym=False)
    model, twin = packed(form)
    up = load(twin)[f"{UP}.weight"]

    def leave_wide(tensors):
        for name in [name for name in tensors if name.startswith(UP)]:
            del tensors[name]
        tensors[f"{UP}.weight"] = up

    edit_weights(model, leave_wide)
    dynamic = form.settings["dynamic"] | {f"-:{UP}": {}}
    edit_json(model / "config.json", quantization_config=form.settings | dict(dynamic=dynamic))
    job = generate(model, ROWS, *FLAGS)
    assert "widened to bf16" in job.stderr and job.data == output(twin)
    plan = json.loads(chorus("plan", "--model", model, "--device", "cpu", "--json").stdout)
    assert plan["layouts"][0]["stages"][0]["weight_bytes"] == job.record["layout"]["weight_bytes"]


def test_slow_patterns_and_missing_settings_are_named(packed):
    model, _ = packed("int4-group")
    slow = FORMATS["int4-group"].settings | dict(ignore=[r"re:(.*)*(.*)*(.*)*\1x0$"] * 100)
    edit_json(model / "config.json", quantization_config=slow)
    assert "take too long to match" in refusal(model)
    edit_json(model / "config.json", quantization_config=...)
    assert "in a packed form" in refusal(model)


def test_other_schemes_are_refused_by_name(originals):
    model = copy_model(originals["dense"])
    awq, usual, int4 = (FORMATS[name].settings for name in ("awq", "gptq8-v2", "int4-group"))

    def weights(**changes):
        group = int4["config_groups"]["group_0"]
        return int4 | dict(config_groups={"a": group | dict(weights=group["weights"] | changes)})

    methods = ["bitsandbytes", "quark", "auto-round"]
    for settings, named in [
        *((dict(quant_method=method), f'quant_method is "{method}"') for method in methods),
        (dict(group_size=64, bits=4), "quantization_config is"),
        (awq | dict(version="GEMV"), 'version is "GEMV"'),
        (awq | dict(bits=8), "bits is 8"),
        (awq | dict(zero_point=False), "zero_point is false"),
        (usual | dict(bits=3), "bits is 3"),
        (usual | dict(dynamic={"+:.*up_proj": dict(bits=2)}), "bits is 2"),
        (usual | dict(checkpoint_format="marlin"), 'checkpoint_format is "marlin"'),
        (usual | dict(is_marlin_format=True), "is_marlin_format is true"),
        (usual | dict(rotation="hadamard"), 'rotation is "hadamard"'),
        (usual | dict(group_size=0), "group_size is 0"),
        (int4 | dict(format="marlin-24"), 'format is "marlin-24"'),
        (int4 | dict(ignore=["re:("]), 'the pattern "("'),
        (int4 | dict(sparsity_config=dict(format="sparse-24-bitmask")), "sparsity_config is"),
        (int4 | dict(transform_config=dict(config_groups={"u": {}})), "transform_config is"),
        (weights(num_bits=6), "num_bits is 6"),
        (weights(type="codebook"), 'type is "codebook"'),
        (weights(strategy="attn_head"), 'strategy is "attn_head"'),
        (weights(type="float", symmetric=False), "symmetric is false"),
        (dict(quant_method="modelopt", quant_algo="W4A16_AWQ"), 'quant_algo is "W4A16_AWQ"'),
    ]:
        edit_json(model / "config.json", quantization_config=settings)
        assert named in refusal(model)


def test_a_file_of_settings_counts_only_beside_quantised_weights(packed):
    model, twin = packed("modelopt-nvfp4")
    expected = output(twin)
    for folder in (model, twin):
        settings = dict(quantization=dict(quant_algo="NVFP4_AWQ"))
        (folder / "hf_quant_config.json").write_text(json.dumps(settings))
    assert output(twin) == expected
    message = refusal(model)
    assert "hf_quant_config.json" in message and 'quant_algo is "NVFP4_AWQ"' in message


def test_packed_conv1d_layers_are_refused(tiny):
    model = copy_model(tiny / "gpt2")
    edit_json(model / "config.json", quantization_config=FORMATS["gptq8-v2"].settings)
    assert "Conv1D" in refusal(model)
