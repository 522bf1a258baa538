"""On the emulated GPU: what a step asks of the device, its memory, and ranks that fail."""

import re
from pathlib import Path

import pytest
from support.cli import DETAILS, chorus, generate, token_rows
from support.emulator import CUDA, emulated, read_steps
from support.matrix import with_quick
from support.models import assert_matches_transformers

LAYERS = 5
UNCOUNTED = ["record", "ran flashinfer-decode"]
REPLAYED_STEP = [
    "copy host-to-device pinned",
    "kernel",
    "graph",
    "copy device-to-host pinned",
    "wait",
]


def kinds(step):
    return [re.sub(r" \d+$", "", line) for line in step]


@pytest.mark.parametrize(
    ("mode", "rows", "per_layer"),
    [
        ("--no-deterministic", 8, 8),
        ("--deterministic", 4, 8),
        ("--no-deterministic", 16, 10),
        ("--deterministic", 16, 9),
    ],
)
def test_a_decode_step_is_one_copy_one_kernel_and_one_graph(llama, mode, rows, per_layer):
    flags = [*CUDA, mode, "--max-new-tokens", 12, "--ignore-eos", "--no-speculate"]
    generate(llama, token_rows([3] * rows), *flags, **emulated(capability=90, trace="trace"))
    prefill, first, captured, *replayed, _ = read_steps("trace")
    assert not any("graph" in line for line in prefill + first)
    assert "captured kernel" in captured
    assert len(replayed) == 8
    for step in replayed:
        assert [kind for kind in kinds(step) if kind not in UNCOUNTED] == REPLAYED_STEP
        # As docs/gpu.md says. Only an id and a log-probability come back for each row.
        assert f"graph {per_layer * LAYERS + 6}" in step
        assert f"copy device-to-host pinned {rows * 8}" in step
    # The second step is queued before the host first waits.
    assert "wait" not in prefill


@pytest.mark.parametrize("name", with_quick(["llama", "deepseek_v3", "qwen3_5"], "qwen3_5"))
def test_steps_with_prompts_and_decoding_rows_share_graphs(tiny, name):
    rows = [
        row | {"sampling": {"max_new_tokens": 2 + i % 3}}
        for i, row in enumerate(token_rows([18, 25, 19, 30, 21, 17, 27, 22]))
    ]
    flags = [*CUDA, *DETAILS, "--max-batch-size", 3, "--max-batch-tokens", 32, "--ignore-eos"]
    generate(tiny / name, rows, *flags, **emulated(capability=90, trace="trace"))
    assert_matches_transformers(tiny / name, "out.jsonl", "--dtype", "bf16", "--greedy")
    steps = read_steps("trace")
    queued = [step for step in steps if not any(line.startswith("graph") for line in step)]
    # Only the first of each size: 16 or 32 tokens with prompts, and 1, 2 or 4 without.
    assert len(queued) <= 6 < len(steps) - 3


@pytest.mark.parametrize("name", ["deepseek_v3", "qwen3_5_moe", "granite_hybrid"])
def test_experts_latents_and_recurrences_stay_inside_the_graph(tiny, name):
    flags = [*CUDA, "--max-new-tokens", 6, "--ignore-eos"]
    generate(tiny / name, token_rows([4, 3]), *flags, **emulated(trace="trace"))
    prefill, *_, replayed, _ = read_steps("trace")
    assert "wait" not in prefill
    assert [kind for kind in kinds(replayed) if kind not in UNCOUNTED] == REPLAYED_STEP


def test_the_dispatch_of_tokens_is_inside_the_graph(tiny):
    flags = [*CUDA, "--ep", 2, "--max-new-tokens", 6, "--ignore-eos"]
    generate(tiny / "mixtral", token_rows([4]), *flags, ranks=2, **emulated(trace="trace-%p"))
    traces = list(Path().glob("trace-*"))
    assert len(traces) == 2
    for trace in traces:  # one of them has no row
        (captured,) = (step for step in read_steps(trace) if "captured kernel" in step)
        assert captured.count("captured library ncclAllGather") == 2 * LAYERS
        assert captured.count("captured library ncclReduceScatter") == LAYERS


def test_batches_of_like_size_share_a_graph(llama):
    rows = [
        row | {"sampling": {"max_new_tokens": 5 + 3 * i}}
        for i, row in enumerate(token_rows([3] * 8))
    ]
    generate(llama, rows, *CUDA, "--ignore-eos", "--no-speculate", **emulated(trace="trace"))
    assert sum("captured kernel" in step for step in read_steps("trace")) == 4  # 8, 4, 2 and 1


def test_collectives_are_inside_the_graph(llama):
    flags = [*CUDA, "--tp", 2, "--max-new-tokens", 6, "--ignore-eos"]
    generate(llama, token_rows([4]), *flags, ranks=2, **emulated(trace="trace-%p"))
    traces = list(Path().glob("trace-*"))
    assert len(traces) == 2
    for trace in traces:
        steps = read_steps(trace)
        assert steps[2].count("captured library ncclAllReduce") == 2 * LAYERS + 1
        assert not any("library" in line for line in steps[3])


def test_products_that_cublaslt_refuses_go_to_our_own_kernel(llama):
    rows, flags = token_rows([4, 9]), [*CUDA, "--return-log-probs", "--max-new-tokens", 5]
    own = generate(llama, rows, *flags, "--kernels", "portable", **emulated())
    assert generate(llama, rows, *flags, **emulated(no_algorithm=1)).data == own.data
    assert generate(llama, rows, *flags, **emulated()).data != own.data


def test_graphs_can_be_turned_off(llama):
    generate(llama, token_rows([4]), *CUDA, "--no-cuda-graphs", **emulated(trace="trace"))
    assert not any("graph" in line for step in read_steps("trace") for line in step)


def test_nothing_moves_through_pageable_memory_after_the_self_check(llama):
    generate(llama, token_rows([4]), *CUDA, **emulated(trace="trace"))
    lines = Path("trace").read_text().splitlines()
    assert not [line for line in lines if line.startswith("copy host-to-device pageable")]
    assert not any("pageable" in line for step in read_steps("trace") for line in step)


def test_the_cache_takes_what_is_free(llama):
    token_bytes = LAYERS * 2 * 2 * 64 * 2
    small, large = (
        generate(llama, token_rows([4]), *CUDA, **emulated(memory_mb=size)).record["layout"]
        for size in (64, 128)
    )
    gained = (large["cache_tokens"] - small["cache_tokens"]) * token_bytes
    assert 0.9 * (64 << 20) < gained < 64 << 20

    flags = [*CUDA, "--kv-cache-buffer-size-gb", 50]
    capped = generate(llama, token_rows([4]), *flags, **emulated(memory_mb=64))
    assert "is lowered to" in capped.stderr
    assert capped.record["layout"] == small


@pytest.mark.parametrize(
    ("memory_mb", "flags", "code", "message"),
    [
        (14, ["--dtype", "fp32"], 1, r"weights take 0.01\d* GB in fp32, .* GB free; .*bf16.*--tp"),
        (32, ["--max-batch-tokens", 50000], 1, r"weights fit, .* GB free.*--max-batch-tokens"),
        (32, ["--block-size-tokens", 65536], 2, r"leave .* GiB for the cache.*--block-size"),
    ],
)
def test_a_model_that_does_not_fit(llama, memory_mb, flags, code, message):
    arguments = ["generate", "--model", llama, *CUDA, *flags]
    assert re.search(message, chorus(*arguments, code=code, **emulated(memory_mb=memory_mb)).stderr)


def test_auto_takes_a_gpu_and_says_what_has_no_effect(llama):
    job = generate(llama, token_rows([4]), "--threads", 2, **emulated())
    assert "device    cuda (GPU 0: Emulated GPU" in job.stderr
    assert "no effect on a GPU" in job.stderr
    job = generate(llama, token_rows([4]), "--device", "cpu", "--no-cuda-graphs", **emulated())
    assert job.record["layout"]["device"].startswith("cpu")
    assert job.record["settings"]["deterministic"]
    assert "no effect on the CPU" in job.stderr


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"devices": 0}, "CUDA finds no GPU"),
        ({"env": {"CUDA_VISIBLE_DEVICES": ""}}, 'CUDA_VISIBLE_DEVICES is ""'),
        ({"capability": 75}, "is sm_75, and chorus needs sm_80"),
    ],
)
def test_without_a_usable_gpu(llama, settings, reason):
    job = generate(llama, token_rows([4]), **emulated(**settings))
    assert re.search(f"device    cpu .*{reason}", job.stderr)
    (line,) = chorus("generate", *CUDA, code=2, **emulated(**settings)).stderr.splitlines()
    assert reason in line


def shown_only(devices, options):
    """Starts each rank with its own CUDA_VISIBLE_DEVICES, as Slurm's --gpus-per-task does."""
    script = Path("rank.sh")
    script.write_text(
        f"#!/bin/bash\ndevices=({' '.join(devices)})\n"
        "export CUDA_VISIBLE_DEVICES=${devices[OMPI_COMM_WORLD_RANK]}\n"
        f'exec "{options["program"]}" "$@"\n'
    )
    script.chmod(0o755)
    return options | {"program": script.resolve(), "ranks": len(devices)}


@pytest.mark.parametrize("devices", [["2", "0"], ["0,1", "2,3", "0,1", "2,3"]])
def test_ranks_that_see_only_some_gpus_each_get_their_own(llama, devices):
    flags = [*CUDA, "--tp", len(devices), "--max-new-tokens", 3]
    job = generate(llama, token_rows([4]), *flags, **shown_only(devices, emulated()))
    assert "share" not in job.stderr


def test_a_rank_without_a_gpu_is_named(llama):
    options = shown_only(["0", "-1"], emulated())
    done = chorus("generate", "--model", llama, "--tp", 2, code=2, **options)
    assert "rank 1: other ranks have a GPU, and this one has none" in done.stderr


@pytest.mark.parametrize(
    ("fault", "minutes", "message"),
    [
        ("error:0:100", 60, "rank 0: NCCL failed"),
        ("error:1:100", 60, "rank 1: NCCL failed"),
        ("hang:1:100", 0.05, "GPU, which is the limit of --distributed-timeout-minutes"),
        ("hang:1:1", 0.05, "GPU, which is the limit of --distributed-timeout-minutes"),
        ("hang-init:1", 0.05, "inside NCCL or CUDA"),
    ],
)
def test_a_broken_collective_ends_the_job(llama, fault, minutes, message):
    flags = [*CUDA, "--tp", 2, "--ignore-eos", "--distributed-timeout-minutes", minutes]
    options = emulated(nccl_fault=fault) | {"ranks": 2}
    assert message in chorus("generate", "--model", llama, *flags, code=1, **options).stderr


def test_a_broken_collective_ends_a_job_with_two_groups_on_each_gpu(llama):
    flags = [*CUDA, "--tp", 2, "--pp", 2, "--ignore-eos"]
    options = emulated(nccl_fault="error:1:100") | {"ranks": 4}
    assert "NCCL failed" in chorus("generate", "--model", llama, *flags, code=1, **options).stderr


def test_notices_of_other_ranks_reach_the_user(llama):
    options = shown_only(["0", "1"], emulated())
    script = options["program"]
    lower = "[[ $OMPI_COMM_WORLD_RANK == 0 ]] || export CHORUS_EMULATOR_MEMORY_MB=40\nexec"
    script.write_text(script.read_text().replace("exec", lower))
    flags = [*CUDA, "--kv-cache-buffer-size-gb", 0.05, "--max-new-tokens", 2]
    job = generate(llama, token_rows([4]), *flags, **options)
    assert "notice: rank 1: --kv-cache-buffer-size-gb is lowered" in job.stderr


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, {"NCCL_GRAPH_REGISTER": "0", "NCCL_RUNTIME_CONNECT": "0"}),
        ({"NCCL_GRAPH_REGISTER": "1"}, {"NCCL_GRAPH_REGISTER": "1", "NCCL_RUNTIME_CONNECT": "0"}),
        # The environment would overrule what NCCL itself reads from this file.
        ({"NCCL_CONF_FILE": ".nccl.conf"}, {"NCCL_GRAPH_REGISTER": "0"}),
        # NCCL looks in the account's home folder, whatever HOME says.
        ({"HOME": "."}, {"NCCL_GRAPH_REGISTER": "0", "NCCL_RUNTIME_CONNECT": "0"}),
    ],
)
def test_nccl_gets_our_settings_unless_the_user_has_made_them(llama, env, expected):
    Path(".nccl.conf").write_text("#NCCL_GRAPH_REGISTER=1\nNCCL_RUNTIME_CONNECT=1\n")
    options = emulated(env | {"NCCL_DEBUG": "INFO"}) | {"ranks": 2}
    job = generate(llama, token_rows([2]), *CUDA, "--tp", 2, "--max-new-tokens", 1, **options)
    assert dict(re.findall(r"(NCCL_\w+) set by environment to (\d)", job.stderr)) == expected
