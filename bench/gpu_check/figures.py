"""Makes tables of the results, for a run's report and for the docs."""

from collections import defaultdict
from pathlib import Path

from tables import format_table

from gpu_check import ROOT, results
from gpu_check.results import Record

PAGE = ROOT / "docs/gpu-results.md"
PUBLISHED = ROOT / "bench/gpu-results.json"
MARK = "<!-- scripts/gpu-check --publish replaces what follows. -->"
LEAST_SHARE_IN_DOCS = 0.03  # of its step's time
LOSSES_SHOWN = 12


def jobs_table(jobs: list[Record]) -> str:
    rows = [["Model", "Workload", "Scale", "Seconds", "Output tokens/s", "All tokens/s"]]
    for job in sorted(jobs, key=lambda job: (job["model"], job["workload"])):
        seconds, generated = job["run_seconds"], job["generated_tokens"]
        rates = [
            f"{count / seconds:,.0f}" for count in (generated, generated + job["prompt_tokens"])
        ]
        rows.append(
            [job["model"], f"`{job['workload']}`", str(job["scale"]), f"{seconds:.1f}", *rates]
        )
    return format_table(rows)


def in_words(shape: dict[str, int]) -> str:
    return ", ".join(
        key if size is True else f"{key} {size}" for key, size in shape.items() if size
    )


def op_row(op: Record) -> list[str]:
    layout = "".join(f" `--{axis} {op[axis]}`" for axis in ("tp", "ep") if op[axis] > 1)
    row = [
        op["model"] + layout,
        f"`{op['step']}`",
        op["op"] + (f" by {op['kernel']}" if "kernel" in op else ""),
        in_words(op["shape"]),
        str(op["calls"]),
    ]
    ours, theirs = op["seconds"], op.get("torch_seconds")
    row += (
        [f"{1e6 * ours:,.1f}", f"{op['roofline_seconds'] / ours:.0%}"] if ours else ["no room", ""]
    )
    row.append(f"{1e6 * theirs:,.1f}" if theirs else "no figure")
    return [*row, f"{theirs / ours:.2f}×" if ours and theirs else ""]


OP_COLUMNS = ["Model", "Step", "Op", "Shape", "Calls", "µs", "Roofline", "PyTorch µs", "Lead"]


def ops_table(ops: list[Record]) -> str:
    return format_table([OP_COLUMNS, *map(op_row, ops)])


def step_shares(ops: list[Record]) -> list[tuple[Record, float]]:
    """Each op that has a time, with its calls' share of the time of all ops of its step."""
    timed = [op for op in ops if op["seconds"]]
    totals: defaultdict[tuple[str, str], float] = defaultdict(float)
    for op in timed:
        totals[op["model"], op["step"]] += op["calls"] * op["seconds"]
    return [(op, op["calls"] * op["seconds"] / totals[op["model"], op["step"]]) for op in timed]


def losses_table(ops: list[Record]) -> str:
    """The ops whose time above the roofline is the largest part of their step."""
    losses = [(s * (1 - op["roofline_seconds"] / op["seconds"]), op) for op, s in step_shares(ops)]
    worst = sorted(losses, key=lambda loss: -loss[0])[:LOSSES_SHOWN]
    rows = [[f"{loss:.0%}", *op_row(op)] for loss, op in worst]
    return format_table([["Part of the step lost", *OP_COLUMNS], *rows])


def section_for(gpu: str, records: list[Record]) -> str:
    def listed(key: str, length: int | None = None) -> str:
        return ", ".join(sorted({record[key][:length] for record in records if key in record}))

    kinds = {kind: [r for r in records if r["kind"] == kind] for kind in results.SUBJECTS}
    parts = [f"## {gpu}\n", f"Measured on {listed('time', 10)}, at {listed('commit')}.\n"]
    if checks := kinds["checks"]:
        rows = [[f"`{step['step']}`", step["tally"]] for step in checks]
        parts += ["### Checks\n", format_table([["Step", "Result"], *rows])]
    if jobs := kinds["job"]:
        parts += ["### Whole jobs\n", jobs_table(jobs)]
    if ops := kinds["op"]:
        latest = max(ops, key=lambda op: op["time"])
        peaks = (
            f"{latest['peak_flops'] / 1e12:.0f} TFLOP/s and {latest['peak_bytes'] / 1e9:,.0f} GB/s"
        )
        torch = listed("torch") or "was not timed"
        parts += ["### Ops\n", f"The roofline is {peaks}. PyTorch {torch}.\n"]
        parts.append(ops_table([op for op, s in step_shares(ops) if s >= LEAST_SHARE_IN_DOCS]))
    return "\n".join(parts)


def is_from_a_gpu(record: Record) -> bool:
    """By the bundle's word, by nvidia-smi's, and by that of the program that took the figure."""
    ran_on = record.get("ran_on", "cuda").lower()
    on_hardware = ran_on.startswith("cuda") and "emulat" not in ran_on
    return bool(record["gpu"]) and not record["emulated"] and on_hardware


def publish(paths: list[Path]) -> None:
    """Merges the files into the project's own, and makes the docs' tables from that."""
    records = []
    for path in paths:
        records += results.load(path)
        if not all(map(is_from_a_gpu, records)):
            raise SystemExit(f"{path} has results that are not from a GPU; nothing was published")
    start, found, _ = PAGE.read_text("utf-8").partition(MARK)
    if not found:
        raise SystemExit(f"{PAGE} needs the line {MARK}")
    # A variant by --kernel-flags is an experiment, and not what users run.
    if records := [record for record in records if not record["kernel_flags"]]:
        results.add(records, PUBLISHED)
    records = list(filter(is_from_a_gpu, results.load(PUBLISHED))) if PUBLISHED.exists() else []
    gpus = sorted({record["gpu"] for record in records})
    sections = [section_for(gpu, [r for r in records if r["gpu"] == gpu]) for gpu in gpus]
    text = "\n".join(sections) or "No GPU has been measured yet.\n"
    PAGE.write_text(f"{start}{MARK}\n\n{text}", "utf-8")
    print(f"{PAGE} has the figures of {', '.join(gpus) or 'no GPU'}")
