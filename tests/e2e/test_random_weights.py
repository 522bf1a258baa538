"""--random-weights and --warm-up, with which whole jobs are timed."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from support.cli import DETAILS, chorus, generate, token_rows
from support.emulator import CUDA, emulated, read_steps
from support.models import copy_model

ROWS = token_rows([5, 19, 2])
FLAGS = [*DETAILS, "--max-new-tokens", 4, "--ignore-eos", "--deterministic"]


def split_mix(key, values):
    with np.errstate(over="ignore"):
        bits = key + (np.asarray(values, np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return bits ^ (bits >> np.uint64(31))


def random_tensor(name, shape):
    """Uniform within 1/32 of zero, or for a norm's weights of one."""
    key = np.uint64(0)
    for byte in name.encode():
        key = split_mix(key, byte)
    bits = split_mix(key, np.arange(shape.numel())) >> np.uint64(40)
    values = (bits / 2**23 - 1) / 32 + (len(shape) == 1 and name.endswith(".weight"))
    return torch.tensor(values, dtype=torch.float32).view(shape)


def without_weights(model):
    folder = copy_model(model, "bare")
    (folder / "model.safetensors").unlink()
    return folder


@pytest.mark.parametrize(
    "family, on_gpu",
    [("gpt2", False), ("qwen3_5", False), ("deepseek_v3", False)]
    + [("gpt2", True), ("deepseek_v3", True)],
)
def test_the_model_is_that_of_a_file_with_the_same_values(tiny, family, on_gpu):
    flags, options = (FLAGS + CUDA, emulated()) if on_gpu else (FLAGS, {})
    path = copy_model(tiny / family) / "model.safetensors"
    shapes = {name: tensor.shape for name, tensor in safetensors.torch.load_file(path).items()}
    safetensors.torch.save_file({n: random_tensor(n, shape) for n, shape in shapes.items()}, path)
    stored = generate(path.parent, ROWS, *flags, **options)

    made = generate(without_weights(tiny / family), ROWS, *flags, "--random-weights", **options)
    assert made.data == stored.data
    assert "the results mean nothing" in made.stderr


@pytest.mark.parametrize(
    "family, layout",
    [
        ("granite_hybrid", ["--tp", 2]),
        ("qwen3", ["--pp", 2]),
        ("qwen3_5_moe", ["--ep", 2]),
        ("deepseek_v3", ["--tp", 2, "--etp", 2]),
    ],
)
def test_neither_the_layout_nor_a_warm_up_changes_a_byte(tiny, family, layout):
    model, flags = without_weights(tiny / family), [*FLAGS, "--random-weights"]
    alone = generate(model, ROWS, *flags)
    assert generate(model, ROWS, *flags, *layout, "--warm-up", ranks=2).data == alone.data


def test_a_job_does_not_go_on_with_other_weights(llama):
    again = ["generate", "in.jsonl", "out.jsonl", "--model", llama]
    generate(llama, ROWS)
    assert "--random-weights was false" in chorus(*again, "--random-weights", code=2).stderr
    generate(llama, ROWS, "--random-weights")
    assert "the weights changed" in chorus(*again, code=2).stderr
    assert "finished  already" in chorus(*again, "--random-weights", "--warm-up").stderr


def test_after_a_warm_up_the_rows_record_no_graph(tiny):
    flags = [*FLAGS, *CUDA, "--max-batch-size", 4, "--max-batch-tokens", 32, "--no-speculate"]
    jobs = [
        generate(tiny / "qwen3_5", ROWS, *flags, *more, **emulated(trace=Path(name).resolve()))
        for name, more in {"cold": [], "warm": ["--warm-up"]}.items()
    ]
    assert jobs[0].data == jobs[1].data
    cold, warm = read_steps("cold"), read_steps("warm")

    def count(start, steps):
        return sum(any(line.startswith(start) for line in step) for step in steps)

    # One prompt, then two steps each of 1, 2 and 4 rows.
    assert count("captured", warm[:7]) == 3
    assert count("captured", cold) > 0
    assert count("captured", warm[7:]) == 0
    assert count("graph", warm[7:]) > 0
