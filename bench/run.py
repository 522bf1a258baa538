"""Time chorus beside other engines, and print the results as Markdown. Start it with scripts/bench.

The ratio is the fastest peer's time over chorus's. The roofline is the time that the job's
arithmetic or its reading of weights, whichever is longer, takes at this machine's peak rate.
"""

import argparse
import functools
import json
import random
import signal
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import measure
from shape import SHAPES, work_needed, write_model
from workloads import WORKLOADS, as_row

BUILD = Path(__file__).resolve().parents[1] / "build"
FOLDER = BUILD / "bench"
PEERS = ["transformers", "llama.cpp"]
START_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
START_PROMPT = "The capital of France is"

Attempt = Callable[[], float | str]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    workloads = ["single", "mixed", "shared-prefix"]
    add("--workloads", nargs="*", choices=workloads, default=workloads, help="default: all")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all; may be empty")
    add("--repeats", type=int, default=3, help="runs of chorus, of which the median counts (3)")
    add("--peer-repeats", type=int, default=1, help="the same for each setting of a peer (1)")
    add("--peer-timeout", type=float, default=180, help="seconds a run, loading included (180)")
    add("--shape", choices=SHAPES, default="smollm2-135m", help="tiny only tries the harness")
    add("--start-model", default=START_MODEL, help="folder or Hub id for start time and memory")
    add("--no-start", action="store_true", help="skip start time and memory")
    add("--chorus", type=Path, default=BUILD / "release/chorus", help="the program to time")
    args = parser.parse_args()
    if min(args.repeats, args.peer_repeats, args.peer_timeout) <= 0:
        parser.error("--repeats, --peer-repeats and --peer-timeout must be positive")
    return args


def interleave(name: str, contestants: dict[str, tuple[int, Attempt]]) -> dict[str, float | str]:
    """Runs each as often as it says, in turns, because a shared machine's speed drifts.

    Gives the median seconds of each, or the reason why an attempt has no figure.
    """
    times: dict[str, list[float]] = {label: [] for label in contestants}
    failures: dict[str, str] = {}
    for turn in range(max(repeats for repeats, _ in contestants.values())):
        for label, (repeats, attempt) in contestants.items():
            if turn >= repeats or label in failures:
                continue
            result = attempt()
            print(f"{name}: {label}: {format_seconds(result)}", file=sys.stderr)
            if isinstance(result, str):
                failures[label] = result
            else:
                times[label].append(result)
    return {label: failures.get(label) or statistics.median(times[label]) for label in contestants}


def format_seconds(result: float | str) -> str:
    return result if isinstance(result, str) else f"{result:.2f} s"


def print_table(rows: list[list[str]]) -> None:
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def run_workload(args: argparse.Namespace, name: str, model: Path) -> dict[str, str]:
    """One column of the table, by the label of the row."""
    requests = list(WORKLOADS[name](random.Random(0), 1))
    path = FOLDER / f"{name}.jsonl"
    path.write_text("".join(json.dumps(as_row(request)) + "\n" for request in requests))
    tokens = sum(count for _, count in requests)
    work = work_needed(SHAPES[args.shape], requests)

    rooflines = []

    def time_roofline() -> float:
        rooflines.append(measure.measure_roofline(FOLDER / "roofline"))
        return rooflines[-1].seconds(work)

    time_chorus = functools.partial(measure.time_chorus, args.chorus, model, path, tokens)
    contestants: dict[str, tuple[int, Attempt]] = {
        "roofline": (args.repeats, time_roofline),
        "chorus": (args.repeats, time_chorus),
    }
    for setting in measure.PEER_SETTINGS:
        if setting.peer in args.peers:
            timer = functools.partial(measure.time_peer, setting, model, path, args.peer_timeout)
            contestants[str(setting)] = (args.peer_repeats, timer)
    peers = interleave(name, contestants)
    least, ours = float(peers.pop("roofline")), float(peers.pop("chorus"))
    typical = min(rooflines, key=lambda roofline: abs(roofline.seconds(work) - least))

    finished = [seconds for seconds in peers.values() if isinstance(seconds, float)]
    return {
        "Arithmetic needed": f"{work.flops / 1e12:.2f} TFLOP",
        "Weights read, at least": f"{work.weight_bytes / 1e9:.0f} GB",
        "Peak rates": typical.summary,
        "Roofline": format_seconds(least),
        "**chorus**, bf16": format_seconds(ours),
        **{label: format_seconds(result) for label, result in peers.items()},
        "Fastest peer / chorus": f"{min(finished) / ours:.2f}×" if finished else "no peer finished",
        "Share of the roofline": f"{least / ours:.0%}",
    }


def report_workloads(args: argparse.Namespace) -> None:
    model = FOLDER / args.shape
    write_model(SHAPES[args.shape], model)
    columns = [run_workload(args, name, model) for name in args.workloads]
    print(f"Shape {args.shape}, random weights.")
    print(f"Runs for each median: {args.repeats} of chorus, {args.peer_repeats} of a peer.\n")
    header = ["", *(f"`{name}`" for name in args.workloads)]
    print_table([header, *([row, *(column[row] for column in columns)] for row in columns[0])])


def report_start(args: argparse.Namespace) -> None:
    model = Path(args.start_model)
    if not model.is_dir():
        from huggingface_hub import snapshot_download

        patterns = ["*.json", "*.jinja", "model*.safetensors"]
        model = Path(snapshot_download(args.start_model, allow_patterns=patterns))
    weights = sum(path.stat().st_size for path in model.glob("model*.safetensors"))

    command = [args.chorus, "generate", "--model", model, "--prompt", START_PROMPT]
    _, peak = measure.measure_process(command)  # also brings the files into the page cache
    seconds = statistics.median(
        measure.measure_process([*command, "--max-new-tokens", "1"])[0] for _ in range(args.repeats)
    )
    limit = 1.5 * weights + 100e6
    print_table(
        [
            [args.start_model, "Measured", "Goal"],
            ["A whole process, for one token", format_seconds(seconds), "1 s"],
            ["Peak memory, for one prompt", f"{peak / 1e6:.0f} MB", f"{limit / 1e6:.0f} MB"],
        ]
    )


def main() -> None:
    args = parse_args()
    args.chorus = args.chorus.resolve()
    # A peer has its own process group, and is stopped only if we unwind.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    if args.workloads:
        report_workloads(args)
    if not args.no_start:
        report_start(args)


if __name__ == "__main__":
    main()
