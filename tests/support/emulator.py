"""Runs jobs on the emulated GPU."""

from pathlib import Path

from support.machine import built, need_cuda_build

CUDA = ["--device", "cuda"]


def emulated_program():
    need_cuda_build()
    return built("chorus-emulated")


def emulated(env=None, **settings):
    """Options for `chorus` and `generate`. `memory_mb=64` sets CHORUS_EMULATOR_MEMORY_MB."""
    settings = {"memory_mb": 96} | settings
    variables = {f"CHORUS_EMULATOR_{name.upper()}": str(value) for name, value in settings.items()}
    return {"program": emulated_program(), "env": variables | (env or {})}


def read_steps(trace):
    """The lines of each step that computes, from its plan's copy to the next one's."""
    lines = Path(trace).read_text().splitlines()
    last_allocation = max(i for i, line in enumerate(lines) if line.startswith("malloc"))
    steps = []
    for line in lines[last_allocation + 1 :]:
        if line.startswith("free"):
            break
        if line.startswith("copy host-to-device"):
            steps.append([])
        steps[-1].append(line)
    # A rank that has to wait for rows runs empty steps, so their number depends on the clock.
    return [step for step in steps if "kernel" in step]
