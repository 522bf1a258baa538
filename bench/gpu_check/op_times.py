"""The step that times each op alone with `chorus doctor --bench`, and then the same in PyTorch."""

import json
import sys
from typing import Any

from gpu_check import shapes
from gpu_check.figures import losses_table, ops_table
from gpu_check.process import Run
from gpu_check.report import Outcome, Status
from gpu_check.results import Record
from gpu_check.session import Session


def objects_in(run: Run) -> list[dict[str, Any]]:
    """The lines of JSON among a log's notices."""
    lines = run.output.splitlines()
    return [json.loads(line) for line in lines if line.startswith('{"') and line.endswith("}")]


def bench_command(session: Session, name: str) -> list[object]:
    choices, model, steps = session.choices, name, session.choices.op_steps
    command: list[object] = [session.chorus, "doctor", "--bench", "--json", "--device", "cuda"]
    if session.emulated:
        model, steps = str(session.scratch / "shapes" / name), steps or ["2x1@9", "1x5@3"]
        shapes.write_config(name, session.scratch / "shapes" / name, tiny=True)
        command += ["--seconds-per-op", 1e-9]
    command += ["--models", model, *(["--steps", *steps] if steps else [])]
    return [*command, *(["--ops", *choices.ops] if choices.ops else [])]


def time_in_chorus(session: Session) -> list[Record]:
    """A process for each model, so that a faulting kernel costs only that model's figures."""
    ops: list[Record] = []
    peaks: list[object] = []
    reserve = 0.4 * session.seconds_left  # for PyTorch
    for name in session.choices.shapes or shapes.CONFIGS:
        run = session.run(name, [*bench_command(session, name), *peaks], 120, reserve=reserve)
        device, *lines = objects_in(run) or [{}]
        session.add(run.outcome(name, f"{len(lines)} ops"))
        if not lines:
            continue
        # All shares are of the first measurement.
        peaks = ["--peak-tflops", device["peak_flops"] / 1e12]
        peaks += ["--peak-gbps", device["peak_bytes"] / 1e9]
        device["ran_on"] = device.pop("device")
        ops += [device | line | {"model": name} for line in lines]
        session.record("op", ops)
    return ops


def add_pytorch(session: Session, ops: list[Record]) -> None:
    path = session.path_for("ops", ".json")
    path.write_text(json.dumps(ops))
    device = "cpu" if session.emulated else "cuda"
    command = [sys.executable, "-m", "gpu_check.torch_timing", path, device]
    run = session.run("PyTorch", command, session.seconds_left)
    for line in objects_in(run):
        ops[line.pop("index")] |= line
    session.record("op", ops)
    timed = sum("torch_seconds" in op for op in ops)
    session.add(run.outcome("PyTorch", f"{timed} of {len(ops)} ops"))
    for name, problem in {op["op"]: op["torch_error"] for op in ops if "torch_error" in op}.items():
        session.add(Outcome(f"{name} in PyTorch", Status.SKIPPED, problem))


def time_ops(session: Session) -> None:
    if ops := time_in_chorus(session):
        add_pytorch(session, ops)
        tables = [ops_table(ops)]
        if not session.choices.ops:  # an op's share of its step needs the times of all
            tables.append(losses_table(ops))
        for table in tables:
            session.note(table)
        print(tables[-1], flush=True)
