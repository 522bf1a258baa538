"""Starts the engines and the roofline program, and reads their figures."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from shape import Work

BENCH = Path(__file__).resolve().parent


def run(command: list[str | Path]) -> str:
    """The command's standard output. A failure ends the benchmark."""
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode != 0:
        words = " ".join(map(str, command))
        raise SystemExit(f"{words} ended with code {result.returncode}:\n{result.stderr}")
    return result.stdout


@dataclass(frozen=True)
class Roofline:
    summary: str
    flops_per_second: float
    bytes_per_second: float

    def seconds(self, work: Work) -> float:
        return max(work.flops / self.flops_per_second, work.weight_bytes / self.bytes_per_second)


def measure_roofline(program: Path) -> Roofline:
    summary = run([program]).strip()
    gigaflops, gigabytes = re.findall(r"([\d.]+) G", summary)
    return Roofline(summary, float(gigaflops) * 1e9, float(gigabytes) * 1e9)


def time_chorus(chorus: Path, model: Path, workload: Path, expected_tokens: int) -> float:
    """Seconds for the job; as for the peers, loading the model is not counted."""
    output = workload.with_suffix(".out.jsonl")
    run([chorus, "generate", workload, output, "--model", model, "--ignore-eos", "--overwrite"])
    record = json.loads(Path(f"{output}.run.json").read_text())
    if (generated := record["generated_tokens"]) != expected_tokens:
        raise SystemExit(f"chorus generated {generated} tokens, not {expected_tokens}")
    return float(record["run_seconds"])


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


@dataclass(frozen=True)
class PeerSetting:
    peer: str
    dtype: str
    slots: int | None = None

    def __str__(self) -> str:
        return f"{self.peer}, {self.dtype}" + (f", {self.slots} slots" if self.slots else "")


PEER_SETTINGS = [
    *(PeerSetting("transformers", dtype) for dtype in ("float32", "bfloat16")),
    *(PeerSetting("llama.cpp", d, slots) for d in ("float16", "bfloat16") for slots in (8, 48)),
]


def time_peer(setting: PeerSetting, model: Path, workload: Path, timeout: float) -> float | str:
    """Seconds for the job, or why there is no figure."""
    if setting.peer == "llama.cpp" and not shutil.which("llama-server"):
        return "missing: no llama-server on PATH"
    command: list[str | Path] = [sys.executable, BENCH / "peers.py", setting.peer, model, workload]
    command += ["--dtype", setting.dtype]
    if setting.slots:
        command += ["--slots", str(setting.slots)]
    with (
        # A peer that is cut off cannot remove its own copy of the model.
        tempfile.TemporaryDirectory(dir=workload.parent) as scratch,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"TMPDIR": scratch},
            start_new_session=True,
        ) as process,
    ):
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            return f"cut off at {timeout:g} s"
        finally:
            # The whole group: a server left running would slow every later measurement.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        print(errors[-2000:], file=sys.stderr)
        return "failed"
    return float(json.loads(output.splitlines()[-1])["seconds"])
