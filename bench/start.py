"""Measures how long chorus takes to start on a real model, and its memory for one prompt."""

import statistics
from pathlib import Path

import measure
from real_models import real_model
from tables import format_seconds, print_table

PROMPT = "The capital of France is"


def report_start(chorus: Path, name: str, repeats: int) -> None:
    model = real_model(name)
    weights = sum(path.stat().st_size for path in model.glob("model*.safetensors"))

    command: list[str | Path] = [chorus, "generate", "--model", model, "--prompt", PROMPT]
    command += ["--device", "cpu"]
    _, peak = measure.measure_process(command)  # also brings the files into the page cache
    seconds = statistics.median(
        measure.measure_process([*command, "--max-new-tokens", "1"])[0] for _ in range(repeats)
    )
    limit = 1.5 * weights + 100e6
    print_table(
        [
            [name, "Measured", "Goal"],
            ["A whole process, for one token", format_seconds(seconds), "1 s"],
            ["Peak memory, for one prompt", f"{peak / 1e6:.0f} MB", f"{limit / 1e6:.0f} MB"],
        ]
    )
