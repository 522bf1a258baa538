"""Quantised weights and caches on the emulated GPU: which kernels they get, and their trials."""

import json
import re
from pathlib import Path

import pytest
import tiny_models
import torch
from support.cli import chorus, generate, run_job, token_rows
from support.emulator import CUDA, emulated
from support.matrix import FULL_MATRIX
from support.models import random_model
from support.quantized import Format, quantize

FP8 = ["--quantize", "fp8"]
WEIGHTS_ONLY = "--no-quantize-activations"
BF16_BOUND = 0.15  # check_output.py's, for a log-probability


def hopper(forced="first", env=None, **settings):
    """`forced` is the candidate that each op takes without a trial, or empty for real trials."""
    base = {"CHORUS_TEST_KERNELS": forced, "XDG_CACHE_HOME": str(Path("cache").resolve())}
    return emulated(base | (env or {}), capability=90, **settings)


def small(llama, family, **settings):
    sizes = dict(tiny_models.DENSE, num_hidden_layers=1, hidden_size=64, intermediate_size=32)
    sizes |= dict(num_attention_heads=2, num_key_value_heads=1, head_dim=64)
    return random_model("model", llama, family, **sizes | settings)


def losses(model, *flags, lengths=(20, 13), **options):
    job = run_job("score", model, token_rows(lengths), "--per-token", *flags, **options)
    tokens = [token for row in job.rows for token in row["score"]["tokens"][-12:]]
    return torch.tensor([token["token_loss"] for token in tokens])


def distance(one, other):
    return (one - other).abs().mean().item()


def libraries(trace="trace"):
    return set(re.findall(r"(?:library|ran) ([\w-]+)", Path(trace).read_text()))


def chosen_kernels(job, op):
    chosen = job.record["kernels"]["chosen"]
    return {name for shape in chosen if shape.startswith(op) for name in chosen[shape].values()}


def test_fp8_activations_go_to_the_libraries_and_cost_about_what_fp8_weights_do(tiny):
    model = tiny / "mixtral"
    weights_only = losses(model, *FP8, WEIGHTS_ONLY)
    both = losses(model, *FP8, *CUDA, **hopper(trace="trace"))
    assert {"cublaslt-fp8", "cutlass-fp8"} <= libraries()
    # The two operands are rounded alike, so each adds about as much error.
    assert 0 < distance(both, weights_only) < 2 * distance(weights_only, losses(model))


def in_blocks_of_128(module, weight):
    """As DeepSeek's checkpoints, with scales that differ from block to block."""
    blocks = [-(-size // 128) for size in weight.shape]
    scales = weight.float().abs().max() / 448 * (1 + 3 * torch.rand(blocks))
    spread = torch.kron(scales, torch.ones(128, 128))[: weight.shape[0], : weight.shape[1]]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread


def test_a_checkpoint_with_block_scales_gets_the_kernels_that_were_chosen_for_it(llama):
    sizes = dict(hidden_size=256, moe_intermediate_size=256, num_experts=2, num_experts_per_tok=2)
    model = small(llama, "qwen3_moe", **sizes)
    settings = dict(quant_method="fp8", activation_scheme="dynamic", weight_block_size=[128, 128])
    twin = quantize(model, Format(settings, in_blocks_of_128))
    on_gpu = losses(model, *CUDA, **hopper(trace="trace"))
    assert {"cublaslt-fp8", "cutlass-fp8"} <= libraries()
    assert 0 < distance(on_gpu, losses(twin)) < BF16_BOUND


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([WEIGHTS_ONLY], {}),
        (["--deterministic"], {}),
        ([], {"cublaslt_version": 120800}),
    ],
)
def test_activations_stay_wide_where_they_must(llama, flags, options):
    model = small(llama, "llama")
    on_gpu = losses(model, *FP8, *CUDA, *flags, **hopper(trace="trace", **options))
    assert "cublaslt-fp8" not in libraries()
    assert distance(on_gpu, losses(model, *FP8, WEIGHTS_ONLY)) < BF16_BOUND


def test_the_norms_and_the_activation_round_their_outputs_without_another_launch(llama):
    model = small(llama, "llama")
    kernels = []
    for flags in ([], FP8):
        losses(model, *flags, *CUDA, "--no-cuda-graphs", **hopper(trace="trace"))
        *_, step = Path("trace").read_text().split("copy host-to-device")
        kernels.append(step.split().count("kernel"))
    # Only attention's output is left.
    assert kernels[1] == kernels[0] + 1


def test_a_long_prompt_widens_weights_for_cublaslt(llama):
    model, flags = small(llama, "llama"), ["--quantize", "int4", WEIGHTS_ONLY]
    on_gpu = losses(model, *flags, *CUDA, lengths=[140], **emulated(trace="trace"))
    assert Path("trace").read_text().count("library cublasLtMatmul") >= 4
    assert distance(on_gpu, losses(model, *flags, lengths=[140])) < BF16_BOUND


# With no experts, for which a cache's rounding would also change some tokens' routes.
LATENTS = dict(first_k_dense_replace=1, num_key_value_heads=2, q_lora_rank=32)


@pytest.mark.parametrize(
    ("family", "settings", "code"), [("llama", {}, "int8"), ("deepseek_v3", LATENTS, "fp8")]
)
def test_flashinfer_reads_an_8_bit_cache_only_once_it_is_widened(llama, family, settings, code):
    model = small(llama, family, **settings)
    flags = ["--kv-cache-dtype", code]
    on_gpu = losses(model, *flags, *CUDA, "--no-cuda-graphs", **hopper(trace="trace"))
    prefill = "flashinfer-ragged" if family == "deepseek_v3" else "flashinfer-prefill"
    assert {name for name in libraries() if "flashinfer" in name} == {prefill}
    assert distance(on_gpu, losses(model, *flags)) < BF16_BOUND


TRIAL_FLAGS = [*CUDA, *FP8, "--max-new-tokens", 2, "--max-batch-tokens", 12, "--max-batch-size", 2]


def with_trials(**settings):
    env = {"CHORUS_TEST_TRIAL_SECONDS": "600"}
    return hopper("", env, counted_time=1, multiprocessors=2, **settings)


def test_fp8_candidates_pass_their_trials_and_a_wrong_one_is_rejected(llama):
    model = small(llama, "mixtral", num_local_experts=4)
    job = generate(
        model, token_rows([12]), *TRIAL_FLAGS, **with_trials(library_fault="wrong:cutlass-fp8")
    )
    rejected = job.record["kernels"]["rejected"]
    assert {kernel for kernels in rejected.values() for kernel in kernels} == {"cutlass-fp8"}
    assert all("fp8 weights, fp8 inputs" in shape for shape in rejected)
    assert chosen_kernels(job, "ExpertLinear") <= {"portable", "warp-groups", "warp-groups-fp8"}
    assert any(name.startswith("cublaslt-fp8") for name in chosen_kernels(job, "Linear"))


@FULL_MATRIX
def test_the_bench_times_quantised_ops(llama):
    flags = ["--bench", "--json", *CUDA, *FP8, "--kv-cache-dtype", "fp8", "--steps", "1x17@5"]
    flags += ["--models", small(llama, "mixtral", num_local_experts=4), "--seconds-per-op", 1e-9]
    done = chorus("doctor", *flags, "--peak-tflops", 1, "--peak-gbps", 1, **with_trials())
    _, *ops = map(json.loads, done.stdout.splitlines())
    (attention,) = (op for op in ops if op["op"] == "Attention")
    assert attention["shape"]["cache"] == "fp8" and attention["seconds"] > 0
    times = [item for op in ops if "weights" in op["shape"] for item in op["kernels"].items()]
    assert all(isinstance(seconds, float) for _, seconds in times)
    assert {kernel for kernel, _ in times} == {
        "portable",
        *("cutlass-fp8", "warp-groups", "warp-groups-fp8"),
        *(f"cublaslt-fp8-{number}" for number in range(1, 5)),
    }
