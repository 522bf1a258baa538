"""Time chorus beside other engines, and write a table and a chart. Start it with scripts/bench.

Each peer runs once, and the fastest then takes turns with chorus. Peers come from PATH:
the llama-server of llama.cpp and that of ik_llama.cpp, vllm, and optimum-cli in an environment that
has openvino-genai. The roofline is the time that the job's arithmetic or its reading of weights,
whichever is longer, takes at this machine's peak rate. The table also has the figures that earlier
runs left in --json.
"""

import argparse
import itertools
import os
from pathlib import Path

import chart
import measure
import report
import results
from contest import Contest
from measure import BUILD
from peer_settings import ENGINES, cpu_info
from results import TARGET_SHAPES, TARGETS, Result
from shape import SHAPES
from start import report_start

DOCS = measure.BENCH.parent / "docs"
CHART = "throughput.svg"

# Settings that follow --device. A GPU ends the CPU's workloads too soon to time them, and has no
# memory for a peer that stays loaded.
DEFAULTS = {
    "cpu": {"shapes": TARGET_SHAPES, "scale": 1},
    "cuda": {"shapes": ["qwen3-4b"], "scale": 4, "peer_repeats": 0},
}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    shapes = f"default: {' '.join(TARGET_SHAPES)}, or qwen3-4b on a GPU"
    add("--device", choices=DEFAULTS, default="cpu", help="default: cpu")
    add("--shapes", "--shape", nargs="+", choices=SHAPES, help=shapes)
    add("--workloads", nargs="*", choices=TARGETS, default=list(TARGETS), help="default: all")
    add("--peers", nargs="*", choices=ENGINES, default=ENGINES, help="default: all that can run")
    add("--repeats", type=int, default=3, help="runs of which the median counts (3)")
    add("--peer-repeats", type=int, help="the same for the fastest peer; 0 takes its first run")
    add("--peer-timeout", type=float, default=300, help="seconds for a peer's job (300)")
    add("--load-timeout", type=float, default=900, help="for it to convert and load a model (900)")
    add("--timeout", type=float, default=600, help="seconds for a run of chorus (600)")
    add("--scale", type=int, help="multiplies a workload's size; default: 1, or 4 on a GPU")
    add("--compare-products", action="store_true", help="also time --[no-]bf16-products")
    add("--resume", action="store_true", help="skip what --json has figures for")
    add("--keep-trials", action="store_true", help="take the fastest peer from --json")
    add("--write-docs", action="store_true", help="put the results into docs/performance.md")
    add("--emulated", action="store_true", help="only try the harness: a few tokens, and no GPU")
    add("--start-model", default=measure.REAL_MODEL, help="folder or Hub id, to time the start")
    add("--no-start", action="store_true", help="skip start time and memory (CPU only)")
    add("--chorus", type=Path, default=BUILD / "release/chorus", help="the program to time")
    add("--roofline", type=Path, default=BUILD / "bench/roofline", help="roofline.cc, built")
    add("--folder", type=Path, default=BUILD / "bench", help="keeps the models, table and chart")
    add("--json", type=Path, help="keeps the figures; default: results.json in --folder")
    parser.set_defaults(**DEFAULTS[parser.parse_args().device])
    args = parser.parse_args()
    if args.peer_repeats is None:
        args.peer_repeats = args.repeats
    timeouts = (args.peer_timeout, args.load_timeout, args.timeout)
    if min(args.repeats, args.scale, *timeouts) <= 0 or args.peer_repeats < 0:
        parser.error("repeats, timeouts and --scale must be positive")
    if args.compare_products and args.device == "cuda":
        parser.error("--compare-products is for the CPU")
    args.chorus, args.roofline = args.chorus.resolve(), args.roofline.resolve()
    args.json = args.json or args.folder / "results.json"
    return args


def conditions_of(args: argparse.Namespace) -> str:
    cores = f"{len(os.sched_getaffinity(0))} cores of {cpu_info().get('model name', 'a CPU')}"
    size = "a few tokens" if args.emulated else f"scale {args.scale}"
    return f"{'A GPU' if args.device == 'cuda' else cores}, {size}"


def run_contests(args: argparse.Namespace) -> list[Result]:
    """With the saved results of the other workloads at these shapes, in the table's order."""
    conditions = conditions_of(args)
    saved = {(r.conditions, r.shape, r.workload): r for r in results.load(args.json)}
    for shape, workload in itertools.product(args.shapes, args.workloads):
        earlier = saved.get((conditions, shape, workload))
        if args.resume and earlier and earlier.share:
            continue
        result = Contest(args, shape, workload).run(conditions, earlier.trials if earlier else [])
        saved[conditions, shape, workload] = result
        results.save(list(saved.values()), args.json)
    keys = itertools.product([conditions], dict.fromkeys(args.shapes), TARGETS)
    return [saved[key] for key in keys if key in saved]


def publish(args: argparse.Namespace, figures: list[Result]) -> None:
    tables, picture = report.markdown(figures), chart.draw(figures, report.CHART_TEXT)
    print(tables, flush=True)
    (args.folder / "throughput.md").write_text(tables)
    (args.folder / CHART).write_text(picture)
    if args.write_docs:
        image = f"![{report.CHART_TEXT}](images/{CHART})\n"
        report.replace_region(
            DOCS / "performance.md", f"{image}\n{report.without_verdicts(tables)}"
        )
        (DOCS / "images").mkdir(exist_ok=True)
        (DOCS / "images" / CHART).write_text(picture)


def main() -> None:
    args = parse_args()
    measure.unwind_on_signals()
    args.folder.mkdir(parents=True, exist_ok=True)
    if figures := run_contests(args):
        publish(args, figures)
    asked = [result for result in figures if result.workload in args.workloads]
    ours = [s for r in asked for s in (r.chorus, r.deterministic, *r.by_arithmetic.values())]
    if any(isinstance(seconds, str) for seconds in ours):
        raise SystemExit("chorus did not finish every run")
    if args.device == "cpu" and not args.no_start:
        report_start(args.chorus, args.start_model, args.repeats)


if __name__ == "__main__":
    main()
