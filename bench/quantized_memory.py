"""Compares a rank's peak memory, through loading and one short row, with its quantised weights."""

import argparse
import tempfile
from pathlib import Path

import measure
from memory import CHORUS, MIB, MPIRUN
from shape import SHAPES, write_model
from tables import print_table

TIMEOUT_SECONDS = 1800


def compare(label: str, command: list[str | Path], rows: Path) -> list[str]:
    flags = ["--device", "cpu", "--max-new-tokens", "4"]
    layout = measure.run_job([*command, *flags], rows, TIMEOUT_SECONDS)[1]["layout"]
    weights, peak = layout["weight_bytes"], layout["final_bytes"]
    return [label, f"{weights / MIB:,.0f}", f"{peak / MIB:,.0f}", f"{peak / weights - 1:+.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench quantized-memory", description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="qwen3-4b", help="default: qwen3-4b")
    shape = parser.parse_args().shape
    model = measure.BUILD / "bench" / shape
    write_model(SHAPES[shape], model)
    table = [["Weights", "Rank 0's matrices, MiB", "Its peak, MiB", "Over them"]]
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        rows, packed = Path(folder, "rows.jsonl"), Path(folder, "packed")
        rows.write_text('{"prompt_token_ids": [300, 301, 302]}\n')
        job: list[str | Path] = [CHORUS, "generate", "--model"]
        for code in ("int8", "fp8", "int4"):
            table.append(compare(f"`--quantize {code}`", [*job, model, "--quantize", code], rows))
        split = [*MPIRUN, "-n", "2", *job, model, "--quantize", "int4", "--tp", "2"]
        table.append(compare("`--quantize int4 --tp 2`", split, rows))
        convert = ["convert", "--to", "hf", "--quantize", "int4", "--output"]
        measure.run([CHORUS, *convert, packed, "--model", model])
        table.append(compare("A compressed-tensors int4 checkpoint", [*job, packed], rows))
    print_table(table)


if __name__ == "__main__":
    main()
