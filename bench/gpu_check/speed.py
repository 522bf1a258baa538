"""The step that runs the benchmark, and holds its figures against the targets."""

import json
import sys
from typing import Any

from gpu_check import ROOT
from gpu_check.report import Outcome, Status
from gpu_check.session import Session

BANDWIDTH_SHARE = 0.85
TIMES_TRANSFORMERS = 3
# The size of each workload: 512 tokens of one sequence, and 192 rows.
SCALES = {"single": 2, "mixed": 4}


def judge(check: str, figure: float, target: float, detail: str) -> Outcome:
    return Outcome(check, Status.PASSED if figure >= target else Status.BELOW_TARGET, detail)


def against_target(workload: str, figures: dict[str, Any]) -> Outcome:
    ours, peer = figures["chorus"], figures["peer"]
    check = f"{workload} target"
    if isinstance(ours, str):
        return Outcome(check, Status.SKIPPED, f"chorus: {ours}")
    rate = f"{figures['generated_tokens'] / ours:,.0f} tokens/s"
    if not isinstance(figures["deterministic"], str):
        rate += f"; --deterministic takes {figures['deterministic'] / ours:.2f} times as long"
    if workload == "single":
        share = figures["roofline"] / ours
        detail = f"{share:.1%} of the measured memory bandwidth, for {BANDWIDTH_SHARE:.0%}; {rate}"
        return judge(check, share, BANDWIDTH_SHARE, detail)
    if isinstance(peer, str):
        return Outcome(check, Status.FAILED, f"transformers: {peer}; chorus: {rate}")
    detail = f"{peer / ours:.2f} times transformers' speed, for {TIMES_TRANSFORMERS}; {rate}"
    return judge(check, peer / ours, TIMES_TRANSFORMERS, detail)


def run_workload(session: Session, workload: str, reserve: float) -> None:
    figures = session.path_for(workload, ".json")
    command = [sys.executable, ROOT / "bench/run.py", "--device", "cuda", "--json", figures]
    command += ["--chorus", session.chorus, "--folder", session.scratch / "bench"]
    command += ["--workloads", workload, "--scale", SCALES[workload]]
    if session.emulated:
        command += ["--emulated", "--shape", "tiny", "--repeats", 1]
    else:
        seconds = session.seconds_left - reserve
        peer_seconds = max(seconds / 3, 1)
        command += ["--timeout", 45, "--load-timeout", peer_seconds, "--peer-timeout", peer_seconds]
        command += ["--repeats", 3 if seconds > 130 else 1]
    run = session.run(workload, command, session.seconds_left, reserve=reserve)
    session.add(run.outcome(f"{workload} runs"))

    if session.emulated:
        session.skip(f"{workload} target", "needs a GPU")
    elif figures.exists():
        (result,) = json.loads(figures.read_text())
        session.add(against_target(workload, result))
        session.note("\n".join(line for line in run.output.splitlines() if line.startswith("|")))


def benchmark(session: Session) -> None:
    # The first also writes the model.
    run_workload(session, "single", reserve=0.4 * session.seconds_left)
    run_workload(session, "mixed", reserve=0)
