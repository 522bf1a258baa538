"""Experts give the bytes of one process, however they are spread over ranks."""

import json

import pytest
from support.cases import ROWS, cache_gb, mixed_rows
from support.cli import DETAILS, chorus, generate, token_rows
from support.emulator import CUDA, emulated
from support.families import MOE_MODELS
from support.matrix import FULL_MATRIX, with_quick
from support.models import assert_matches_transformers

FLAGS = ["--return-token-ids", "--top-n-logprobs", 2, "--max-new-tokens", 10]
MIXED = mixed_rows([1, 2, 16, 33, 150, 7, 40, 15, 5], prefix=40)
DISPATCHER = "--inference-moe-token-dispatcher-type"
LAYOUTS = [
    (2, ["--ep", 2]),
    (4, ["--ep", 4]),
    (4, ["--ep", 2, "--etp", 2]),
    (8, ["--tp", 2, "--pp", 2, "--ep", 2]),
]


def spread(model, rows, ranks, *flags):
    return generate(model, rows, *FLAGS, "--threads", 1, "--max-batch-size", 3, *flags, ranks=ranks)


@pytest.mark.parametrize(
    "name", with_quick([*MOE_MODELS, "granite_hybrid", "qwen3_5_moe"], "mixtral")
)
def test_the_same_bytes_with_both_engines_and_dispatchers(tiny, name):
    base = generate(tiny / name, MIXED, *FLAGS).data
    for ranks, layout in LAYOUTS:
        for engine, dispatcher in [("dynamic", "nccl"), ("static", "nvls")]:
            flags = [*layout, "--engine", engine, DISPATCHER, dispatcher]
            assert spread(tiny / name, MIXED, ranks, *flags).data == base, flags


@pytest.mark.parametrize(("ranks", "layout"), LAYOUTS)
def test_replicas_without_rows_serve_the_one_that_has_a_prompt(tiny, ranks, layout):
    model, rows = tiny / "deepseek_v3", token_rows([21])
    job = spread(model, rows, ranks, *layout)
    assert job.data == generate(model, rows, *FLAGS).data
    assert 0 in job.record["layout"]["rows_by_replica"]


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (2, ["--tp", 2]),
        (2, ["--etp", 2]),
        (3, ["--ep", 3]),  # which doesn't divide the experts
        (4, ["--ep", 2]),  # two cohorts
        (4, ["--ep", 4, "--max-batch-tokens", 16]),  # a step's tokens travel in two rounds
        (4, ["--tp", 4, "--ep", 2, "--etp", 2, "--sequence-parallel"]),
        (6, ["--tp", 2, "--ep", 3]),  # a replica's ranks belong to two groups of experts
        (6, ["--pp", 3, "--ep", 2]),  # a stage has no experts
    ],
)
def test_the_same_bytes_on_other_layouts(tiny, ranks, layout):
    model = tiny / "deepseek_v3"
    assert spread(model, MIXED, ranks, *layout).data == generate(model, MIXED, *FLAGS).data


@pytest.mark.parametrize("name", ["qwen3_moe", "deepseek_v3"])
def test_chunks_and_preemption_change_no_byte(tiny, name):
    rows, flags = token_rows([20, 25, 30, 35] * 2), ["--max-new-tokens", 40, "--ignore-eos"]
    base = generate(tiny / name, rows, *FLAGS, *flags, "--kv-cache-buffer-size-gb", 0.1)
    flags += ["--kv-cache-buffer-size-gb", cache_gb(base, 160), "--max-batch-tokens", 17]
    job = spread(tiny / name, rows, 2, "--ep", 2, *flags)
    assert job.record["preemptions"] > 0
    assert job.data == base.data


@pytest.mark.parametrize(("ranks", "layout"), LAYOUTS[2:])
def test_without_determinism(tiny, ranks, layout):
    flags = [*DETAILS, "--no-deterministic", "--dtype", "fp32", "--max-new-tokens", 8, *layout]
    generate(tiny / "qwen3_5_moe", ROWS, *flags, "--threads", 1, ranks=ranks)
    assert_matches_transformers(tiny / "qwen3_5_moe", "out.jsonl", "--greedy")


@pytest.mark.parametrize(
    ("name", "ranks", "flags", "message"),
    [
        ("llama", 2, ["--ep", 2], "experts"),
        ("mixtral", 5, ["--ep", 5], "4 experts"),
        ("mixtral", 3, ["--ep", 2], "multiple of 2"),
    ],
)
def test_an_impossible_layout_is_refused(tiny, name, ranks, flags, message):
    done = chorus("generate", "--model", tiny / name, *flags, ranks=ranks, code=2)
    assert done.stderr.count("error") == 1
    assert message in done.stderr


def test_a_cache_of_latents_is_as_much_smaller_as_the_config_says(tiny):
    model = tiny / "deepseek_v3"
    config = json.loads((model / "config.json").read_text())
    latent = config["kv_lora_rank"] + config["qk_rope_head_dim"]
    head = config["qk_nope_head_dim"] + config["qk_rope_head_dim"] + config["v_head_dim"]
    sizes = {"--cache-mla-latents": latent, "--no-cache-mla-latents": head * 4}
    assert config["num_attention_heads"] == 4
    for flag, values in sizes.items():
        job = generate(model, token_rows([3]), flag, "--kv-cache-buffer-size-gb", 1)
        tokens = 2**30 / (config["num_hidden_layers"] * values * 2)
        layout = job.record["layout"]
        assert 0 <= tokens - layout["cache_tokens"] < layout["block_size_tokens"]


def test_full_keys_and_values_have_their_own_fixed_bytes(tiny):
    model, flag = tiny / "deepseek_v3", "--no-cache-mla-latents"
    base = generate(model, MIXED, *FLAGS, flag).data
    assert spread(model, MIXED, 3, flag, "--tp", 3, "--max-batch-tokens", 16).data == base
    assert generate(model, MIXED, *FLAGS).data != base


SHORT = [
    row | {"sampling": row["sampling"] | {"max_new_tokens": 5}}
    for row in mixed_rows([1, 2, 16, 9, 7], prefix=18)
]
ON_GPU = [*CUDA, *FLAGS, "--deterministic"]


@pytest.mark.parametrize("name", ["deepseek_v3", "granite_hybrid"])
@FULL_MATRIX
def test_the_same_bytes_on_emulated_gpus(tiny, name):
    base = generate(tiny / name, SHORT, *ON_GPU, **emulated()).data
    # Between them, the two models try each layout with both dispatchers and both engines.
    for turn, (ranks, layout) in enumerate(LAYOUTS, start=name == "deepseek_v3"):
        flags = [*layout, DISPATCHER, ["nccl", "nvls"][turn % 2], "--max-batch-size", 2]
        flags += ["--engine", ["dynamic", "static"][turn % 2]]
        job = generate(tiny / name, SHORT, *ON_GPU, *flags, ranks=ranks, **emulated(devices=ranks))
        assert job.data == base, flags


@pytest.mark.parametrize("devices", [2, 1])
def test_a_single_prompt_on_emulated_gpus(tiny, devices):
    model, rows = tiny / "mixtral", token_rows([9])
    job = generate(model, rows, *ON_GPU, "--ep", 2, ranks=2, **emulated(devices=devices))
    assert job.data == generate(model, rows, *ON_GPU, **emulated()).data


def test_emulated_gpus_without_determinism(tiny):
    flags = [*CUDA, *DETAILS, "--max-new-tokens", 5, "--ep", 2, "--etp", 2, DISPATCHER, "nvls"]
    generate(tiny / "qwen3_moe", ROWS[:4], *flags, ranks=4, **emulated(devices=4))
    assert_matches_transformers(tiny / "qwen3_moe", "out.jsonl", "--dtype", "bf16", "--greedy")
