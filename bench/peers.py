"""Finds a peer engine on PATH, and keeps it loaded in a process of its own between its turns."""

import contextlib
import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from engines.llama_server import QUANTIZED, find_server
from measure import BENCH, NoFigure
from peer_settings import Setting

# No engine may report on its use, fetch anything or listen beyond this machine.
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "CI": "true",  # OpenVINO's telemetry heeds no other variable
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def find_program(name: str) -> Path:
    if not (path := shutil.which(name)):
        raise NoFigure("missing")
    return Path(path)


def python_of(program: Path) -> list[str]:
    """The interpreter of the environment that installed this script."""
    words = shlex.split(program.read_text(errors="replace").partition("\n")[0].removeprefix("#!"))
    if any("python" in Path(word).name for word in words):
        return words
    # Installers go through /bin/sh when the path is too long for a first line.
    return [str(program.resolve().with_name("python"))]


def vllm_environment(python: list[str], folder: Path) -> dict[str, str]:
    """As its guide for CPUs advises."""
    prefix = Path(python[0]).parents[1]
    patterns = ["lib/python*/site-packages/vllm/libs/libtcmalloc*.so*", "lib/libtcmalloc_m*.so"]
    allocators = [path for pattern in patterns for path in prefix.glob(pattern)]
    preloads = [*allocators[:1], *prefix.glob("lib/libiomp5.so")]
    return {
        "LD_PRELOAD": ":".join(map(str, preloads)),
        "VLLM_TARGET_DEVICE": "cpu",
        # With processes of its own it would keep a core for the scheduler.
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))),
        "KMP_BLOCKTIME": "5",
        "KMP_TPAUSE": "0",
        "VLLM_CACHE_ROOT": str(folder / "vllm-cache"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "vllm-cache/inductor"),
    }


def launcher(setting: Setting, folder: Path) -> tuple[list[str], dict[str, str]]:
    """The Python that has the engine, and what it needs in its environment."""
    if setting.engine == "vllm":
        python = python_of(find_program("vllm"))
        return python, vllm_environment(python, folder)
    if setting.engine == "openvino":
        return python_of(find_program("optimum-cli")), {}
    if setting.module == "llama_server":
        if not find_server(setting.options["fork"]):
            raise NoFigure("missing")
        if setting.options["weights"] in QUANTIZED.values() and not shutil.which("llama-quantize"):
            raise NoFigure("llama-quantize is missing")
    return [sys.executable], {}


class Peer:
    """Between jobs its processes are stopped, as an idle engine may spin."""

    def __init__(self, setting: Setting, model: Path, workload: Path, load_timeout: float) -> None:
        """Returns when the engine is loaded and warm. Raises NoFigure."""
        folder = workload.parent.resolve()
        python, environment = launcher(setting, folder)
        worker = [BENCH / "peer_worker.py", setting.module, model, json.dumps(setting.options)]
        # An engine may be loaded twice, with other weights.
        self._log = folder / f"{setting.engine}-{setting.label.split()[0].rstrip(',')}.log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*python, *map(str, worker), str(workload)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                env=os.environ | OFFLINE | environment,
                process_group=0,
            )
        self._await_reply(load_timeout, f"not loaded in {load_timeout:.0f} s")

    def time(self, workload: Path, cut_off: float) -> float:
        """Seconds for the job. After NoFigure the peer is closed."""
        assert self._process.stdin
        self._signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # the missing reply reports it
            self._process.stdin.write(os.fsencode(workload) + b"\n")
        return float(self._await_reply(cut_off, f"cut off at {cut_off:.1f} s"))

    def close(self) -> None:
        if self._process.returncode is None:
            self._signal(signal.SIGKILL)
            self._process.wait()

    def _await_reply(self, timeout: float, if_late: str) -> bytes:
        assert self._process.stdout
        try:
            if not select.select([self._process.stdout], [], [], timeout)[0]:
                raise NoFigure(if_late)
            if not (reply := self._process.stdout.readline()):
                print(self._log.read_text(errors="replace")[-2000:], file=sys.stderr)
                raise NoFigure("failed")
        except BaseException:
            self.close()
            raise
        self._signal(signal.SIGSTOP)
        return reply

    def _signal(self, number: signal.Signals) -> None:
        """To the whole group, which may include a server."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)
