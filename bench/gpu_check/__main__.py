"""Checks and times chorus on this machine's GPUs. Writes a report, its logs and results.json.

Exits with 1 if a check failed or was cut off. See docs/gpu-check.md.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpu_check import (
    ROOT,
    bundle,
    figures,
    fp8_job,
    jobs,
    kernels,
    machine,
    models,
    op_times,
    process,
    rebuild,
    results,
    shapes,
    speed,
)
from gpu_check.report import Outcome, Report, Status
from gpu_check.session import Choices, Session

CALL_SECONDS = 560


@dataclass(frozen=True)
class Step:
    run: Callable[[Session], None]
    call: int | None  # None for a step that always runs
    seconds: int  # its part of the time limit; what it leaves is shared among the later steps


STEPS = {
    "machine": Step(machine.survey, None, 30),
    "kernels": Step(rebuild.update_kernels, None, 0),
    "doctor": Step(machine.doctor, 1, 80),
    "ops": Step(kernels.test_ops, 1, 100),
    "sizes": Step(kernels.test_real_sizes, 1, 120),
    "models": Step(models.check_models, 1, 230),
    "op-times": Step(op_times.time_ops, 2, 200),
    "jobs": Step(jobs.time_jobs, 2, 330),
    "bench": Step(speed.benchmark, 3, 150),
    "fp8-job": Step(fp8_job.time_fp8_job, 3, 120),
    "sanitizer": Step(kernels.sanitize, 3, 260),
}
CALLS = sorted({step.call for step in STEPS.values() if step.call})
# The flags that narrow a step, and the steps that heed each.
NARROWING = {
    "models": {"models"},
    "shapes": {"op-times", "jobs"},
    "ops": {"op-times"},
    "op_steps": {"op-times"},
    "workloads": {"jobs"},
}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    add = parser.add_argument
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--bundle", action="store_true", help="only build the bundle, on a developer's machine")
    mode("--publish", nargs="*", type=Path, metavar="RESULTS", help="put these into the docs")
    mode("--call", type=int, choices=CALLS, help="the steps of one call of under 10 minutes")
    mode("--steps", nargs="+", choices=STEPS, help="default: all; machine and kernels always run")
    add("--emulated", action="store_true", help="build and take the emulator's programs")
    add("--bundle-folder", type=Path, default=ROOT / "build/gpu-bundle", metavar="DIR")
    add("--output", type=Path, default=ROOT / "build/gpu-check", metavar="DIR")
    add("--models", nargs="+", choices=models.MODELS, help="tiny models, each in every way")
    add("--shapes", nargs="+", choices=shapes.CONFIGS, help="for op-times and jobs; default: all")
    add("--ops", nargs="+", metavar="NAME", help="for op-times, such as Attention; default: all")
    add("--op-steps", nargs="+", metavar="STEP", help="for op-times, such as 256x1@1024")
    add("--workloads", nargs="+", choices=jobs.SCALES, help="for jobs; default: all")
    add("--kernel-flags", default="", metavar="FLAGS", help="rebuild with these, such as -DTILE=64")
    add("--time-limit", type=float, metavar="SECONDS", help="of the whole run; 560 for each call")
    parser.allow_abbrev = False  # scripts/gpu-check looks for the modes by their names
    args = parser.parse_args()

    calls = [args.call] if args.call else [] if args.steps else CALLS
    asked = args.steps or [name for name, step in STEPS.items() if step.call in calls]
    args.steps = [name for name, step in STEPS.items() if step.call is None or name in asked]
    for flag, steps in NARROWING.items():
        if getattr(args, flag) and not steps & set(args.steps):
            parser.error(f"--{flag.replace('_', '-')} needs the step {' or '.join(sorted(steps))}")
    if args.time_limit is None:
        args.time_limit = CALL_SECONDS * max(len(calls), 1)
    if not args.time_limit > 0:
        parser.error("--time-limit must be positive")
    return args


def run_step(session: Session) -> None:
    if session.why_stopped:
        session.skip("all", session.why_stopped)
        return
    try:
        STEPS[session.step].run(session)
    except Exception as error:  # a fault of ours must not cost the other steps
        log = session.path_for("traceback", ".log")
        log.write_text(traceback.format_exc())
        session.add(Outcome("the step itself", Status.FAILED, repr(error), log))


def is_narrowed(step: str, choices: Choices) -> bool:
    return any(getattr(choices, flag) and step in steps for flag, steps in NARROWING.items())


def run_steps(session: Session, names: list[str], end: float) -> None:
    for number, name in enumerate(names):
        start, seconds = time.monotonic(), STEPS[name].seconds
        # A step with no part of its own may take all, as the others depend on it.
        share = seconds / sum(STEPS[later].seconds for later in names[number:]) if seconds else 1
        session.step, session.deadline = name, start + share * (end - start)
        # The tally of a part must not replace that of the whole step.
        runs_whole = not session.why_stopped and not is_narrowed(name, session.choices)
        run_step(session)
        session.report.end_step(name, time.monotonic() - start)
        if runs_whole:
            session.record("checks", [{"step": name, "tally": session.report.tally_of(name)}])


def check(args: argparse.Namespace, build: Path, scratch: Path) -> Report:
    end = time.monotonic() + args.time_limit
    programs, logs, packed = scratch / "programs", scratch / "logs", args.bundle_folder
    if (earlier := args.output / results.NAME).exists():
        results.load(earlier)  # a damaged file stops the run now, and not after its first step
    if args.emulated:
        packed = scratch / "bundle"
        bundle.pack(build, emulated=True, bundle=packed)
    contents = bundle.unpack(packed, programs)
    logs.mkdir()

    place = "under the emulator" if contents.emulated else "on hardware"
    report = Report(args.output.resolve(), f"gpu-check of {contents.commit}, {place}")
    lists = {flag: list(dict.fromkeys(getattr(args, flag) or [])) for flag in NARROWING}
    choices = Choices(**lists, kernel_flags=args.kernel_flags)
    session = Session(programs, contents, scratch, logs, report, choices)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: process.interrupted.set())
    try:
        run_steps(session, args.steps, end)
    finally:
        report.archive_logs(logs)
    return report


def main() -> int:
    args = parse_args()
    build = Path(os.environ.get("CHORUS_BUILD_DIR", ROOT / "build/release"))
    if args.publish is not None:
        figures.publish(args.publish)
        return 0
    if args.bundle:
        bundle.pack(build, args.emulated, args.bundle_folder)
        return 0
    # Not under /tmp, which may be small or forbid programs: the benchmark's model has 8 GB.
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", dir=ROOT / "build") as scratch:
        report = check(args, build, Path(scratch))
    print(f"\n{report.summary()}\n\n{'FAILED' if report.failed else 'No failure'}: {report.path}")
    return 1 if report.failed else 0


if __name__ == "__main__":
    sys.exit(main())
