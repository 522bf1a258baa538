"""chorus doctor --bench. The times themselves are the machine's, so only their use is checked."""

import json
import math
import re
from pathlib import Path

import pytest
import torch
import transformers
from support.cli import chorus
from support.emulator import CUDA, emulated
from support.machine import ROOT
from support.models import load_reference

QUICK = ["--seconds-per-op", 1e-9]
PEAKS = ["--peak-tflops", 2, "--peak-gbps", 50]


def bench(*flags, **options):
    done = chorus("doctor", "--bench", "--json", *QUICK, *flags, **options)
    device, *ops = map(json.loads, done.stdout.splitlines())
    return device, ops


def flops_of(ops, *names):
    return sum(op["calls"] * op["flops"] for op in ops if op["op"] in names)


def test_the_work_is_that_of_the_model_in_transformers(llama):
    flags = ["--models", llama, "--steps", "3x1@40", "--ops", "linear", "Attention"]
    device, ops = bench(*flags, *PEAKS)
    assert device["device"].startswith("cpu")
    model = load_reference(llama)
    config = model.config
    products = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    assert flops_of(ops, "Linear") == 2 * 3 * sum(layer.weight.numel() for layer in products)
    head_values = config.num_hidden_layers * config.num_attention_heads * config.head_dim
    assert flops_of(ops, "Attention") == 4 * 3 * 41 * head_values
    assert {op["op"] for op in ops} == {"Linear", "Attention"}
    for op in ops:
        assert op["roofline_seconds"] == pytest.approx(max(op["flops"] / 2e12, op["bytes"] / 50e9))
        assert op["seconds"] > 0


@pytest.mark.parametrize(
    "name, billions",
    [("qwen3-4b", 4.0), ("qwen3-30b-a3b", 30.5), ("llama-70b", 70.6)]
    + [("deepseek-v3", 671.0), ("qwen3.5-9b", 9.0)],
)
def test_a_built_in_shape_has_its_models_size(name, billions):
    settings = json.loads((ROOT / f"session/op_bench/models/{name}.json").read_text())
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(**settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
    assert round(model.num_parameters() / 1e9, 1) == billions


def test_built_in_shapes_are_one_ranks_share():
    _, ops = bench("--steps", "2x1@30", "--ops", "Attention", "SortRoutes", *PEAKS)
    heads = {
        op["model"]: (op["calls"], op["shape"]["heads"], op["shape"]["kv_heads"])
        for op in ops
        if op["op"] == "Attention"
    }
    assert heads == {
        "qwen3-4b": (36, 32, 8),
        "qwen3-30b-a3b": (48, 32, 4),
        "llama-70b": (80, 8, 1),
        "deepseek-v3": (61, 128, 1),
        "qwen3.5-9b": (8, 16, 4),
    }
    assert ops[-2]["shape"] == {"routes": 32 * 2 * 8, "experts": 8, "all_experts": 256}


def test_a_gpu_times_every_kind_of_op_in_graphs_and_beyond_its_cache(tiny):
    names = ["deepseek_v32", "deepseek_v4", "gemma4_moe", "qwen3_5_moe"]
    models = ["--models", *(tiny / name for name in names), "--steps", "2x3@5"]
    options = emulated(trace=Path("trace").resolve())
    device, ops = bench(*CUDA, *models, "--tp", 2, "--ep", 2, "--deterministic", **options)
    assert device["deterministic"] and 0 < device["peak_flops"] * device["peak_bytes"] < math.inf
    refusal = chorus("doctor", "--bench", "--ops", "?", code=2).stderr
    assert {op["op"] for op in ops} == set(refusal.split("one of ")[1].strip().split(", "))
    assert all(op["seconds"] > 0 and not op["cached"] for op in ops)
    trace = Path("trace").read_text().splitlines()
    assert sum(line.startswith("graph") for line in trace) >= 3 * len(ops)


def test_the_table_has_a_line_for_each_op(llama):
    flags = ["--models", llama, "--steps", "1x8", "--ops", "RopeTable", "--threads", 1]
    lines = chorus("doctor", "--bench", *QUICK, *flags, *PEAKS).stdout.splitlines()
    assert re.fullmatch(r"Device: cpu \(.*1 thread\), bf16, deterministic", lines[0])
    assert lines[1:4] == ["Roofline: 2 TFLOP/s (given), 50 GB/s (given)", "", f"{llama}, step 1x8"]
    assert re.match(r" +RopeTable +1 +[\d.]+ +[\d.]+% +memory +tokens 8, columns \d+", lines[5])


def test_an_op_that_does_not_fit_has_no_time_and_the_others_do():
    flags = ["--models", "qwen3-4b", "--steps", "1x1@99999", "--ops", "Attention", "RopeTable"]
    _, ops = bench(*CUDA, *flags, *PEAKS, **emulated(memory_mb=160))
    assert {op["op"]: op["seconds"] is None for op in ops} == {
        "RopeTable": False,
        "Attention": True,
    }


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--ops", "Linear"], "--ops needs --bench"),
        (["--bench", "--models", "qwen9"], "--models qwen9: expected a model's folder or one of"),
        (["--bench", "--steps", "8"], "--steps 8: expected ROWSxTOKENS"),
        (["--bench", "--steps", "1x1@"], "--steps 1x1@: expected ROWSxTOKENS"),
        (["--bench", "--steps", "99999x99999"], "the limits are"),
        (["--bench", "--models", "qwen3-4b", "--tp", 64], "qwen3-4b: --tp"),
        (["--bench", "--device", "cuda"], "--device cuda: "),
    ],
)
def test_a_wrong_flag_is_refused(flags, message):
    done = chorus("doctor", *flags, code=2)
    assert message in done.stderr
    assert done.stdout == ""
