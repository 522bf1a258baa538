"""Time --speculate against --no-speculate on a real model, and check that the bytes are the same.

Start it with scripts/bench speculation.
"""

import argparse
import itertools
import json
import random
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import measure
from real_models import real_model
from speculation_tasks import Row, fixing_typos, open_writing
from tables import format_seconds, print_table
from workloads import as_row, mixed

GAIN_TARGET = 1.5
COST_TARGET = 0.03


@dataclass(frozen=True)
class Task:
    label: str
    rows: list[Row]
    flags: list[str]
    drafts_help: bool = False


def tasks() -> dict[str, Task]:
    alone = ["--max-batch-size", "1"]
    batch = [as_row(request) for request in mixed(random.Random(0), 1)]
    return {
        "typos": Task("Fixing typos, one row at a time", fixing_typos(), alone, drafts_help=True),
        "writing": Task("Writing at temperature 1, one row at a time", open_writing(), alone),
        "mixed": Task("`mixed`, as one batch", batch, ["--ignore-eos"]),
    }


def judge(task: Task, plain: float, speculative: float) -> str:
    if task.drafts_help:
        gain = plain / speculative
        return f"gains {gain:.2f}× ({'meets' if gain >= GAIN_TARGET else 'misses'} {GAIN_TARGET}×)"
    cost = speculative / plain - 1
    return f"costs {cost:+.1%} ({'meets' if cost < COST_TARGET else 'misses'} {COST_TARGET:.0%})"


def compare(args: argparse.Namespace, model: Path, name: str, task: Task) -> list[str]:
    job = args.folder / f"speculation-{name}.jsonl"
    job.write_text("".join(json.dumps(row) + "\n" for row in task.rows))
    command = [args.chorus, "generate", "--model", model, "--device", "cpu", *task.flags]
    command += ["--return-token-ids"]
    times: dict[str, list[float]] = {"--no-speculate": [], "--speculate": []}
    records, outputs = {}, set()
    # Each goes first in every other turn, so that a drift in the machine's speed favours neither.
    orders = itertools.cycle([list(times), list(reversed(times))])
    for flag in itertools.chain.from_iterable(itertools.islice(orders, args.repeats)):
        output, records[flag] = measure.run_job([*command, flag], job, timeout=600)
        times[flag].append(records[flag]["run_seconds"])
        print(f"{name}: {flag}: {format_seconds(times[flag][-1])}", file=sys.stderr)
        outputs.add(output.read_bytes())
        if len(outputs) > 1:
            raise SystemExit(f"{name}: with {flag}, {output} differs from the earlier runs")
    plain, speculative = map(statistics.median, times.values())
    record = records["--speculate"]
    return [
        task.label,
        f"{record['generated_tokens']:,}",
        f"{record['accepted_tokens']:,} of {record['drafted_tokens']:,}",
        format_seconds(plain),
        format_seconds(speculative),
        judge(task, plain, speculative),
    ]


def main() -> None:
    known = tasks()
    parser = argparse.ArgumentParser(prog="scripts/bench speculation", description=__doc__)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=known, default=list(known), help="default: all")
    args = measure.parse_job_arguments(parser, repeats=3)
    model = real_model(args.model)
    header = ["Task", "Tokens", "Drafts accepted", "`--no-speculate`", "`--speculate`", "Result"]
    try:
        rows = [compare(args, model, name, known[name]) for name in args.tasks]
    except measure.NoFigure as reason:
        raise SystemExit(f"chorus: {reason}") from None
    print(f"{args.model}. Runs for each median: {args.repeats}. All gave the same bytes.\n")
    print_table([header, *rows])


if __name__ == "__main__":
    main()
