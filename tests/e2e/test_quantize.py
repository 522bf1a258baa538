"""--quantize, --quantize-activations and --kv-cache-dtype."""

import json
from pathlib import Path

import pytest
import torch
from support.cases import cache_gb, mixed_rows
from support.cli import (
    DETAILS,
    chorus,
    generate,
    instruction_sets_with_fma,
    run_job,
    token_rows,
    write_rows,
)
from support.emulator import CUDA, emulated
from support.jobs import stop_after_steps
from support.large_configs import config_only, count_parameters
from support.matrix import with_quick
from support.models import assert_matches_transformers, copy_model, edit_json, edit_weights

ROWS = mixed_rows([1, 16, 33, 250, 7, 90, 5, 12] * 2, prefix=40)
FLAGS = [*DETAILS, "--max-new-tokens", 12]
WEIGHTS_ONLY = "--no-quantize-activations"
LEFT_WIDE = ("mlp.gate.", "moe.gate.", "expert_gate.", "kv_b_proj", "in_proj_a", "in_proj_b", "wpe")


def rounded(weight, code):
    """Each row as docs/quantization.md has it."""
    weight = weight.float()
    least = weight.abs().amax(-1, keepdim=True) / {"int8": 127, "fp8": 448}[code]
    fraction, exponent = torch.frexp(least)
    scale = torch.ldexp(torch.ceil(fraction * 256) / 256, exponent)
    steps = weight / scale
    return scale * (steps.round() if code == "int8" else steps.to(torch.float8_e4m3fn).float())


def rounded_copy(model, code):
    def edit(tensors):
        for name, tensor in tensors.items():
            table = any(word in name for word in ("embed_tokens", "lm_head", "wte"))
            wide = any(word in name for word in (*LEFT_WIDE, "conv1d")) or tensor.dim() < 2
            if wide or (table and code == "fp8"):
                continue
            turned = model.name == "gpt2" and not table
            values = rounded(tensor.T, code).T if turned else rounded(tensor, code)
            tensors[name] = values.contiguous()

    folder = copy_model(model, "rounded")
    edit_weights(folder, edit)
    return folder


@pytest.mark.parametrize(
    ("name", "code"),
    [("llama", "fp8"), ("gpt2", "int8"), ("deepseek_v3", "int8"), ("qwen3_5_moe", "int8")],
)
def test_weights_are_rounded_as_documented(tiny, name, code):
    copy = rounded_copy(tiny / name, code)
    rows = token_rows([1, 16, 33, 90])
    job = generate(tiny / name, rows, *FLAGS, "--quantize", code, WEIGHTS_ONLY)
    assert_matches_transformers(copy, "out.jsonl", "--dtype", "bf16")
    wide = generate(copy, rows, *FLAGS)
    assert job.data == wide.data
    assert job.record["layout"]["weight_bytes"] < 0.85 * wide.record["layout"]["weight_bytes"]


@pytest.mark.parametrize(
    ("name", "flags"),
    with_quick(
        [
            (name, f"--quantize {code} --{inputs} --kv-cache-dtype {cache}")
            for name in ("mistral", "deepseek_v3", "qwen3_5_moe")
            for code, inputs, cache in [
                ("int8", "quantize-activations", "fp8"),
                ("int8", "no-quantize-activations", "auto"),
                ("int4", "quantize-activations", "auto"),
                ("int4", "no-quantize-activations", "int8"),
                ("fp8", "no-quantize-activations", "int8"),
            ]
        ],
        ("mistral", "--quantize int4 --quantize-activations --kv-cache-dtype auto"),
        ("deepseek_v3", "--quantize int8 --quantize-activations --kv-cache-dtype fp8"),
    ),
)
def test_every_layout_gives_the_same_bytes(tiny, name, flags):
    model, flags = tiny / name, [*FLAGS, *flags.split()]
    base = generate(model, ROWS, *flags, "--kv-cache-buffer-size-gb", 0.1)
    layouts = [["--instruction-set", name] for name in instruction_sets_with_fma(model)]
    layouts += [["--max-batch-size", 1, "--threads", 3], ["--block-size-tokens", 24]]
    layouts += [["--max-batch-tokens", 16, "--no-prefix-cache"]]
    if name == "mistral":
        layouts += [["--kv-cache-buffer-size-gb", cache_gb(base, 400)]]
    for layout in layouts:
        assert generate(model, ROWS, *flags, *layout).data == base.data, layout
    splits = [["--tp", 3], ["--pp", 2, "--tp", 2]]
    if name != "mistral":
        splits = [["--tp", 3, "--ep", 3], ["--pp", 2, "--etp", 2]]
    for ranks, split in zip((3, 4), splits, strict=True):
        assert generate(model, ROWS, *flags, *split, ranks=ranks).data == base.data, split


def scores(model, *flags, **options):
    job = run_job("score", model, token_rows([40] * 4), "--per-token", *flags, **options)
    return torch.tensor(
        [[t["token_loss"] for t in row["score"]["tokens"][-39:]] for row in job.rows]
    )


def distance(one, other):
    return (one - other).abs().mean().item()


def test_each_mode_stays_near_the_model_and_is_not_ignored(llama):
    exact = scores(llama, "--dtype", "fp32")

    def error(*flags):
        return distance(scores(llama, "--dtype", "fp32", *flags), exact)

    four_bits = error("--quantize", "int4", WEIGHTS_ONLY)
    assert four_bits < 0.5 * exact.std()
    eight_bits = error("--quantize", "int8", WEIGHTS_ONLY)
    assert 0 < eight_bits < four_bits / 8
    assert eight_bits != error("--quantize", "int8") < four_bits / 4
    assert 0 < error("--kv-cache-dtype", "int8") < error("--kv-cache-dtype", "fp8") < four_bits


# A rank's columns then start and end inside groups, and even inside bytes.
@pytest.mark.parametrize(("name", "split"), [("llama", "--tp"), ("qwen3_moe", "--etp")])
def test_a_split_through_groups_keeps_the_values(tiny, name, split):
    flags = ["--dtype", "fp32", "--quantize", "int4", WEIGHTS_ONLY]
    cut = scores(tiny / name, *flags, "--no-deterministic", split, 3, ranks=3)
    assert distance(cut, scores(tiny / name, *flags)) < 1e-4


def test_the_emulated_gpu_has_the_same_model_and_its_own_fixed_bytes(tiny):
    model = tiny / "qwen3_moe"
    flags = ["--quantize", "int4", WEIGHTS_ONLY, "--kv-cache-dtype", "int8"]
    on_gpu = [*flags, *CUDA, "--deterministic"]
    base = scores(model, *on_gpu, **emulated())
    # This is check_output.py's bound for a mixture of experts in bf16.
    assert distance(base, scores(model, *flags)) < 0.15
    split = ["--tp", 2, "--ep", 2, "--max-batch-tokens", 24]
    assert torch.equal(scores(model, *on_gpu, *split, ranks=2, **emulated(devices=2)), base)


@pytest.mark.parametrize("flags", [[], ["--quantize", "fp8"]])
def test_quantised_activations_that_cannot_be_had_get_a_notice(llama, flags):
    asked = generate(llama, ROWS[:2], *FLAGS, *flags, "--quantize-activations")
    assert "--quantize-activations has no effect" in asked.stderr
    assert asked.data == generate(llama, ROWS[:2], *FLAGS, *flags).data


def test_a_weight_that_is_not_finite_gives_error_rows(llama):
    def spoil(tensors):
        tensors["model.layers.0.mlp.down_proj.weight"][3, 5] = torch.nan

    edit_weights(copy_model(llama), spoil)
    for code in ("int8", "int4", "fp8"):
        job = generate("model", ROWS[:2], "--quantize", code, code=1)
        assert all("not finite" in error for error in job.meta("error"))


def test_a_job_resumes_only_with_the_same_quantisation(llama):
    flags = [*FLAGS, "--quantize", "int4", "--kv-cache-dtype", "fp8"]
    job = ["generate", write_rows(ROWS), "out.jsonl", "--model", llama]
    stop_after_steps(6, [*job, *flags])
    for changed, setting in [(["--quantize", "int8"], "quantize"), ([WEIGHTS_ONLY], "activations")]:
        assert setting in chorus(*job, *flags, *changed, code=2).stderr
    respelled = ["--quantize-activations", "--kv-cache-dtype", "fp8_e4m3"]
    chorus(*job, *flags, *respelled, "--tp", 2, ranks=2)
    resumed = Path("out.jsonl").read_bytes()
    assert resumed == generate(llama, ROWS, *flags).data


def first_layout(model, *flags):
    done = chorus("plan", "--model", model, "--json", *flags)
    return json.loads(done.stdout)["layouts"][0]


def test_plan_fits_deepseek_v3_on_eight_h200s():
    model = config_only("deepseek-v3")
    assert (
        "--quantize"
        in chorus("plan", "--model", model, "--gpu", "h200", "--gpus", 8, code=2).stderr
    )
    parameters = count_parameters(model)
    published = dict(quant_method="fp8", fmt="e4m3", activation_scheme="dynamic")
    edit_json(
        model / "config.json", quantization_config=published | {"weight_block_size": [128, 128]}
    )
    layout = first_layout(model, "--gpu", "h200", "--gpus", 8, "--tp", 8, "--ep", 8)
    assert parameters < 8 * layout["stages"][0]["weight_bytes"] < 1.1 * parameters


def test_plan_counts_quantised_weights_and_caches_and_suggests_them():
    model, gpu = config_only("llama-70b"), ["--gpu", "h100"]
    refusal = chorus("plan", "--model", model, *gpu, code=2).stderr
    assert "It fits with --gpus 2" in refusal and "with --quantize " in refusal
    layout = first_layout(model, *gpu, "--quantize", "int4", "--kv-cache-dtype", "fp8")
    [rank] = layout["stages"]
    head = 128256 * 8192
    bits = 4.5 * (count_parameters(model) - head) + 8 * head
    assert rank["weight_bytes"] == pytest.approx(bits / 8, rel=5e-3)
    token_bytes = 80 * 8 * 2 * (128 + 4)
    assert rank["cache_bytes"] == pytest.approx(layout["cache_tokens"] * token_bytes, rel=5e-3)


def test_plan_gives_the_memory_that_a_run_takes(tiny):
    for code in ("int8", "int4", "fp8"):
        model, flags = tiny / "qwen3_5_moe", ["--quantize", code]
        [rank] = first_layout(model, "--device", "cpu", *flags)["stages"]
        assert (
            rank["weight_bytes"]
            == generate(model, ROWS[:1], *FLAGS, *flags).record["layout"]["weight_bytes"]
        )
