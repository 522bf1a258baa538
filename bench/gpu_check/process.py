"""Runs a command under a time limit, with its output in a log."""

import contextlib
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_check.report import Outcome, Status

GRACE_SECONDS = 2

Command = Sequence[object]

# Set by a signal. From then on every command is cut off, and the run ends with its report.
interrupted = threading.Event()


@dataclass(frozen=True)
class Run:
    code: int | None  # None if it was cut off
    ending: str  # the code in words
    log: Path
    output: str = ""

    @property
    def status(self) -> Status:
        if self.code is None:
            return Status.CUT_OFF
        return Status.PASSED if self.code == 0 else Status.FAILED

    def outcome(self, check: str, detail: str = "") -> Outcome:
        """`detail` is for a run that passed."""
        if self.code != 0:
            # mpirun ends with a paragraph of its own, between rules.
            lines = self.output.split("-" * 40)[0].strip().splitlines()
            detail = " ".join([f"{self.ending}.", *lines[-1:]])
        return Outcome(check, self.status, detail, self.log)


def stop(process: subprocess.Popen[bytes]) -> None:
    """Asks first, as mpirun and the benchmark must end children in other process groups.

    Does not wait for ever: a process that is stuck in the GPU's driver outlives SIGKILL.
    """
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)


def run(command: Command, log: Path, seconds: float, env: dict[str, str], cwd: Path | None) -> Run:
    words = [str(word) for word in command]
    heading = f"$ {shlex.join(words)}\n".encode()
    log.write_bytes(heading)
    if seconds <= 0 or interrupted.is_set():
        return Run(None, "no time was left to start it", log)
    start = time.monotonic()
    with log.open("ab") as file:
        try:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        except OSError as error:
            return Run(127, f"cannot start it: {error}", log)
    while (code := process.poll()) is None:
        if time.monotonic() > start + seconds or interrupted.is_set():
            stop(process)
            break
        time.sleep(0.02)

    if code is None:
        ending = "stopped"
    else:
        ending = f"exit code {code}" if code >= 0 else f"ended by {signal.strsignal(-code)}"
    ending += f" after {time.monotonic() - start:.1f} s"
    output = log.read_bytes()[len(heading) :].decode(errors="replace")
    with log.open("a") as file:
        file.write(f"[{ending}]\n")
    return Run(code, ending, log, output)
