"""Time chorus with 8-bit and 4-bit weights against its own bf16, and against peers at those bits.

Start it with scripts/bench quantized. At each number of bits, every peer runs once, for no longer
than the best so far. The fastest then take turns with chorus. Peers come from PATH: llama-quantize,
the llama-server of llama.cpp and that of ik_llama.cpp, and optimum-cli in an environment that has
openvino-genai. Their converted models stay in --folder. Every engine's KV cache has 16 bits.
"""

import argparse
import contextlib
import itertools
import math
import sys
from dataclasses import dataclass
from pathlib import Path

import measure
from contest import Contest
from measure import BUILD, NoFigure
from peer_settings import QUANTIZING_ENGINES, Setting, quantized_settings
from results import TARGET_SHAPES, TARGETS, Trial, fastest
from run import conditions_of
from shape import SHAPES
from tables import Seconds, format_ratio, format_seconds, print_table

BITS = [8, 4]
# Only these are converted for the peers.
DENSE_SHAPES = [name for name, shape in SHAPES.items() if not (shape.experts or shape.delta_net)]


@dataclass(frozen=True)
class Figures:
    """Of one shape on one workload."""

    medians: dict[str, Seconds]  # by contestant
    trials: dict[int, list[Trial]]  # by bits


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench quantized", description=__doc__)
    add = parser.add_argument
    shapes, peers = f"default: {' '.join(TARGET_SHAPES)}", QUANTIZING_ENGINES
    add("--shapes", nargs="+", choices=DENSE_SHAPES, default=TARGET_SHAPES, help=shapes)
    add("--workloads", nargs="+", choices=TARGETS, default=list(TARGETS), help="default: all")
    add("--bits", nargs="+", type=int, choices=BITS, default=BITS, help="default: both")
    add("--peers", nargs="*", choices=peers, default=peers, help="default: all that can run")
    add("--repeats", type=int, default=3, help="runs of which the median counts (3)")
    add("--scale", type=float, default=1, help="multiplies a workload's size, as 0.5 does (1)")
    add("--convert-only", action="store_true", help="convert and load the peers' models, and stop")
    add("--peer-timeout", type=float, default=300, help="seconds for a peer's job (300)")
    add("--load-timeout", type=float, default=900, help="for it to convert and load a model (900)")
    add("--timeout", type=float, default=600, help="seconds for a run of chorus (600)")
    add("--emulated", action="store_true", help="only try the harness, on a few tokens")
    add("--chorus", type=Path, default=BUILD / "release/chorus", help="the program to time")
    add("--folder", type=Path, default=BUILD / "bench", help="keeps the models")
    parser.set_defaults(device="cpu")
    args = parser.parse_args()
    numbers = (args.repeats, args.scale, args.peer_timeout, args.load_timeout, args.timeout)
    if not all(0 < number < math.inf for number in numbers):
        parser.error("--repeats, --scale and timeouts must be positive")
    args.chorus = args.chorus.resolve()
    return args


def settings(args: argparse.Namespace, workload: str, bits: int) -> list[Setting]:
    return [s for s in quantized_settings(workload, bits) if s.engine in args.peers]


def convert(args: argparse.Namespace) -> None:
    for shape, bits in itertools.product(args.shapes, args.bits):
        contest = Contest(args, shape, "single")
        for setting in settings(args, "single", bits):
            name = f"{shape}: {setting.engine}, {setting.label}"
            try:
                contest.load_peer(setting).close()
            except NoFigure as reason:
                raise SystemExit(f"{name}: {reason}") from None
            print(f"{name}: ready", file=sys.stderr)


def compare(args: argparse.Namespace, shape: str, workload: str) -> Figures:
    baseline = Contest(args, shape, workload)
    attempts = {"bf16": baseline.chorus_attempt()}
    trials = {}
    with contextlib.ExitStack() as loaded:
        for bits in args.bits:
            contest = Contest(args, shape, workload)  # each keeps one peer loaded
            loaded.callback(contest.drop_best_peer)
            trials[bits] = contest.screen(settings(args, workload, bits))
            attempts[f"int{bits}"] = contest.chorus_attempt("--quantize", f"int{bits}")
            if contest.best_peer:
                attempts[f"{bits}-bit peer"] = contest.peer_attempt(contest.best_peer)
        contestants = {label: (args.repeats, attempt) for label, attempt in attempts.items()}
        return Figures(measure.interleave(baseline.name, contestants), trials)


def column(figures: Figures) -> dict[str, str]:
    """The cells of a workload, by their rows' names."""
    bf16 = figures.medians["bf16"]
    cells = {"chorus, bf16": format_seconds(bf16)}
    for bits, trials in figures.trials.items():
        ours = figures.medians[f"int{bits}"]
        cells[f"**chorus, int{bits}**"] = format_seconds(ours)
        cells[f"**bf16 / int{bits}**"] = format_ratio(bf16, ours)
        theirs = figures.medians.get(f"{bits}-bit peer", "none")
        engine = f", {winner.engine}" if (winner := fastest(trials)) else ""
        cells[f"Fastest peer at {bits} bits"] = format_seconds(theirs) + engine
        cells[f"**Fastest peer / int{bits}**"] = format_ratio(theirs, ours)
    for trial in itertools.chain(*figures.trials.values()):
        cells[f"One run: {trial.engine}, {trial.setting}"] = format_seconds(trial.seconds)
    return cells


def main() -> None:
    args = parse_args()
    measure.unwind_on_signals()
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.convert_only:
        convert(args)
        return
    print(f"{conditions_of(args)}. Random weights. Runs for each median: {args.repeats}.\n")
    ours: list[Seconds] = []
    for shape in args.shapes:
        figures = [compare(args, shape, workload) for workload in args.workloads]
        columns = list(map(column, figures))
        header = [f"`{name}`" for name in (shape, *args.workloads)]
        print_table([header, *([row, *(cells[row] for cells in columns)] for row in columns[0])])
        ours += [s for f in figures for label, s in f.medians.items() if "peer" not in label]
    if any(isinstance(seconds, str) for seconds in ours):
        raise SystemExit("chorus did not finish every run")


if __name__ == "__main__":
    main()
