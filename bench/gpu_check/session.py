"""What the steps share: the unpacked programs, their environment, the clock and the report."""

import importlib.util
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from gpu_check import process, results
from gpu_check.bundle import Contents
from gpu_check.process import Command, Run
from gpu_check.report import Outcome, Report, Status

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0))
EMULATED_GPUS = 2
# Each op takes its first candidate, whether or not that would win its trial.
UNTRIED_CANDIDATES = {"CHORUS_TEST_KERNELS": "first"}


def toolkit_folders() -> list[Path]:
    nvcc = shutil.which("nvcc")
    named = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1]]
    return [Path(folder) for folder in [*named, "/usr/local/cuda"] if folder]


def nvidia_libraries(chorus: Path) -> dict[str, Path | None]:
    """The libraries that chorus opens, in places that the loader may not know of.

    pip's packages come before a toolkit, so that torch goes on finding its own.
    """
    packages = importlib.util.find_spec("nvidia")
    roots = packages.submodule_search_locations if packages else None
    folders = [folder for root in roots or [] for folder in sorted(Path(root).glob("*/lib"))]
    folders += [toolkit / "lib64" for toolkit in toolkit_folders()]
    sonames = set(re.findall(rb"lib(?:cublasLt|nccl)\.so\.\d+", chorus.read_bytes()))
    return {
        name: next((folder for folder in folders if (folder / name).exists()), None)
        for name in sorted(map(bytes.decode, sonames))
    }


def programs_environment(programs: Path, emulated: bool) -> dict[str, str]:
    # Under a launcher or a scheduler, each of our jobs would take itself for one of its ranks.
    # Nor may other kernels pass for the checkout's.
    foreign = re.compile(r"(OMPI|OPAL|PRTE|PMIX?|SLURM|GTEST)_|WORLD_SIZE$|CHORUS_\w*KERNELS$")
    env = {name: value for name, value in os.environ.items() if not foreign.match(name)}
    if emulated:
        env |= {"CHORUS_EMULATOR_DEVICES": str(EMULATED_GPUS), "CHORUS_EMULATOR_CAPABILITY": "90"}
        env |= UNTRIED_CANDIDATES  # trials would take it minutes
    else:
        folders = [env.get("LD_LIBRARY_PATH"), *nvidia_libraries(programs / "bin/chorus").values()]
        env["LD_LIBRARY_PATH"] = ":".join(str(folder) for folder in folders if folder)
    return env | {
        "PATH": f"{programs / 'bin'}:{env.get('PATH', os.defpath)}",
        "HOME": env.get("HOME", str(programs)),
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "NCCL_DEBUG": env.get("NCCL_DEBUG", "WARN"),
        **dict.fromkeys(["OPAL_PREFIX", "PRTE_PREFIX", "PMIX_PREFIX"], str(programs)),
        # All ranks are on this machine, which may have neither a network nor ssh.
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,sm",
        "PRTE_MCA_plm_ssh_agent": "false",
        "PMIX_MCA_pcompress_base_silence_warning": "1",
    }


@dataclass(frozen=True)
class Choices:
    """What the flags narrow the steps to. An empty list stands for the default."""

    models: list[str]
    shapes: list[str]
    ops: list[str]
    op_steps: list[str]
    workloads: list[str]
    kernel_flags: str


@dataclass
class Session:
    programs: Path
    bundle: Contents
    scratch: Path
    logs: Path
    report: Report
    choices: Choices
    step: str = ""
    deadline: float = 0  # of the step, on time.monotonic()
    # The first steps find these out.
    gpus: int = 1
    gpu_name: str | None = None
    capability: int = 90  # for which kernels are rebuilt
    kernels_digest: str = ""
    gpu_is_exclusive: bool = False  # it takes one process at a time
    why_stopped: str = ""  # the steps that are left are skipped
    why_no_mpi: str = ""
    env: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.env = programs_environment(self.programs, self.emulated)

    @property
    def emulated(self) -> bool:
        return self.bundle.emulated

    @property
    def chorus(self) -> Path:
        return self.programs / "bin/chorus"

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def mpirun(self, ranks: int) -> list[object]:
        flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        return [self.programs / "bin/mpirun", *flags, "-n", ranks]

    def why_not_several_ranks(self, sharing: bool) -> str:
        if sharing and self.gpu_is_exclusive:
            return "the GPU takes one process at a time"
        return self.why_no_mpi

    def path_for(self, name: str, suffix: str) -> Path:
        """A file that goes into the archive of logs."""
        return self.logs / (re.sub(r"\W+", "-", f"{self.step} {name}").strip("-") + suffix)

    def run(
        self,
        name: str,
        command: Command,
        seconds: float,
        reserve: float = 0,
        env: dict[str, str] | None = None,
        cwd: Path | None = None,
    ) -> Run:
        """Stops the command after `seconds`, or when the step has only `reserve` left."""
        if self.emulated:
            seconds = self.seconds_left  # the commands' own limits are set for a GPU
        limit = min(seconds, self.seconds_left - reserve)
        log = self.path_for(name, ".log")
        return process.run(command, log, limit, self.env | (env or {}), cwd)

    def each(
        self, work: Callable[[Item], Result], items: Iterable[Item], most: int = 8
    ) -> list[Result]:
        """Works on several at once: a small job spends its time in starting CUDA."""
        workers = 1 if self.gpu_is_exclusive else min(max(CORES // 2, 2), most)
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(work, items))

    def add(self, outcome: Outcome) -> None:
        self.report.add(self.step, outcome)

    def record(self, kind: str, records: list[results.Record]) -> None:
        """Adds them to the results file at once, so that a run which is killed leaves them."""
        origin = {
            "kind": kind,
            "gpu": self.gpu_name,
            "emulated": self.emulated,
            "commit": self.bundle.commit + " with edited kernels" * ("CHORUS_KERNELS" in self.env),
            "kernels": self.kernels_digest,
            "kernel_flags": self.choices.kernel_flags,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        }
        path = self.report.path.with_name(results.NAME)
        results.add([origin | record for record in records], path)

    def skip(self, check: str, reason: str) -> None:
        self.add(Outcome(check, Status.SKIPPED, reason))

    def note(self, markdown: str) -> None:
        self.report.note(self.step, markdown)

    def quote(self, run: Run) -> None:
        self.note(f"```\n{run.output.strip()[-6000:]}\n```")
