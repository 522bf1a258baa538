"""Starts chorus and the roofline program, takes turns, and reads their figures."""

import argparse
import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shape import Work
from tables import Seconds, format_seconds, print_table

BENCH = Path(__file__).resolve().parent
BUILD = BENCH.parent / "build"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Attempt = Callable[[], float]


class NoFigure(Exception):
    """A contestant gave no time. The message goes into the table."""


def run(command: list[str | Path]) -> str:
    """The command's standard output. A failure ends the benchmark."""
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode != 0:
        words = " ".join(map(str, command))
        raise SystemExit(f"{words} ended with code {result.returncode}:\n{result.stderr}")
    return result.stdout


def run_contestant(
    command: list[str | Path], timeout: float, env: dict[str, str] | None = None
) -> str:
    """The command's standard output. Raises NoFigure, so that the others can go on."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=env,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise NoFigure(f"cut off at {timeout:g} s") from None
        finally:
            # The whole group: a server left running would slow every later measurement.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        print(errors[-2000:], file=sys.stderr)
        raise NoFigure("failed")
    return output


@dataclass(frozen=True)
class Roofline:
    summary: str
    flops_per_second: float
    bytes_per_second: float

    def seconds(self, work: Work) -> float:
        return max(work.flops / self.flops_per_second, work.weight_bytes / self.bytes_per_second)


def measure_roofline(command: list[str | Path]) -> Roofline:
    summary = run(command).strip()
    gigaflops, gigabytes = re.findall(r"([\d.]+) G", summary)
    return Roofline(summary, float(gigaflops) * 1e9, float(gigabytes) * 1e9)


@dataclass(frozen=True)
class ChorusRun:
    seconds: float  # as for the peers, loading the model is not counted
    computed_prompt_tokens: int
    bf16_products: bool


def parse_job_arguments(parser: argparse.ArgumentParser, repeats: int) -> argparse.Namespace:
    """Adds the flags of a benchmark that repeats jobs on a real model, and gets ready to run."""
    add = parser.add_argument
    add("--repeats", type=int, default=repeats, help=f"runs of which the median counts ({repeats})")
    add("--model", default=REAL_MODEL, help="a folder or Hub id")
    add("--chorus", type=Path, default=BUILD / "release/chorus", help="the program to time")
    add("--folder", type=Path, default=BUILD / "bench", help="keeps the prompts and answers")
    args = parser.parse_args()
    if args.repeats <= 0:
        parser.error("--repeats must be positive")
    args.chorus = args.chorus.resolve()
    args.folder.mkdir(parents=True, exist_ok=True)
    unwind_on_signals()
    return args


def print_figures(args: argparse.Namespace, rows: Iterable[list[str]]) -> None:
    """Prints each task's figure beside its target. `rows` measures as it is read, and may fail."""
    try:
        table = [["Task", "Figure", "Target"], *rows]
    except NoFigure as reason:
        raise SystemExit(f"chorus: {reason}") from None
    print(f"{args.model}. Runs for each median: {args.repeats}.\n")
    print_table(table)


def run_job(
    command: list[str | Path], workload: Path, timeout: float
) -> tuple[Path, dict[str, Any]]:
    """chorus's output file, and its record of the run."""
    output = workload.with_suffix(".out.jsonl")
    run_contestant([*command, workload, output, "--overwrite"], timeout)
    return output, json.loads(Path(f"{output}.run.json").read_text())


def time_chorus(
    command: list[str | Path], workload: Path, expected_tokens: int, timeout: float
) -> ChorusRun:
    _, record = run_job([*command, "--ignore-eos"], workload, timeout)
    if (generated := record["generated_tokens"]) != expected_tokens:
        raise NoFigure(f"generated {generated} tokens, not {expected_tokens}")
    return ChorusRun(
        record["run_seconds"],
        record["prompt_tokens"] - record["cached_prompt_tokens"],
        record["settings"]["bf16_products"],
    )


# On Linux a child's peak memory starts at its parent's size, even across exec. So the parent is a
# bare interpreter of a few megabytes, not this process, which may hold torch.
PROCESS_PROBE = """
import os, sys, time
stdout_to_stderr = (os.POSIX_SPAWN_DUP2, 2, 1)
start = time.perf_counter()
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[stdout_to_stderr])
_, status, usage = os.wait4(pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def measure_process(command: list[str | Path]) -> tuple[float, int]:
    """A whole process's seconds and peak resident bytes."""
    seconds, peak = run([sys.executable, "-I", "-S", "-c", PROCESS_PROBE, *command]).split()
    return float(seconds), int(peak)


def interleave(name: str, contestants: dict[str, tuple[int, Attempt]]) -> dict[str, Seconds]:
    """Runs each as often as it says, in turns, because a shared machine's speed drifts.

    Gives the median seconds of each, or the reason why an attempt has no figure.
    """
    times: dict[str, list[float]] = {label: [] for label in contestants}
    failures: dict[str, str] = {}
    for turn in range(max(repeats for repeats, _ in contestants.values())):
        for label, (repeats, attempt) in contestants.items():
            if turn >= repeats or label in failures:
                continue
            try:
                times[label].append(attempt())
            except NoFigure as reason:
                failures[label] = str(reason)
            latest = format_seconds(failures.get(label) or times[label][-1])
            print(f"{name}: {label}: {latest}", file=sys.stderr)
    return {label: failures.get(label) or statistics.median(times[label]) for label in contestants}


def unwind_on_signals() -> None:
    """A contestant has its own process group, and is stopped only if we unwind."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))


@contextlib.contextmanager
def scratch_files(folder: Path, pattern: str) -> Iterator[None]:
    """Removes them afterwards, as some have gigabytes."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        for path in folder.glob(pattern):
            path.unlink()
