"""The steps that look at the machine: what it has, and what `chorus doctor` says of it."""

import platform
import re
import sys
from importlib import metadata

from gpu_check.process import Run
from gpu_check.report import Outcome, Status
from gpu_check.session import CORES, EMULATED_GPUS, Session, nvidia_libraries

GPU_FACTS = "index,uuid,name,compute_cap,driver_version,memory.total,memory.used,compute_mode"
NO_GPU_EXIT_CODE = 2


def package_version(name: str) -> str:
    try:
        return f"{name} {metadata.version(name)}"
    except metadata.PackageNotFoundError:
        return f"no {name}"


def list_gpus(session: Session) -> None:
    if session.emulated:
        session.skip("GPUs", "needs a GPU")
        session.gpus = EMULATED_GPUS
        return
    command = ["nvidia-smi", f"--query-gpu={GPU_FACTS}", "--format=csv,noheader"]
    run = session.run("nvidia-smi", command, 15)
    if run.code != 0:
        session.skip("GPUs", f"nvidia-smi: {run.ending}; taking it that there is one")
        return
    gpus = run.output.strip().splitlines()
    session.gpus = len(gpus)
    facts = [gpu.split(", ") for gpu in gpus]
    if visible := session.env.get("CUDA_VISIBLE_DEVICES"):
        session.gpus = min(session.gpus, len(visible.split(",")))
        facts.sort(key=lambda gpu: visible.split(",")[0] not in gpu[:2])  # the one that is timed
    session.gpu_name, session.capability = facts[0][2], int(facts[0][3].replace(".", ""))
    session.gpu_is_exclusive = "Exclusive" in run.output
    session.add(run.outcome("GPUs", "; ".join(gpus)))


def survey(session: Session) -> None:
    packages = ", ".join(map(package_version, ["torch", "transformers", "tokenizers"]))
    session.note(
        f"{platform.platform()}, {CORES} cores. Python {sys.version.split()[0]}, {packages}."
    )
    if not session.emulated:
        for name, folder in nvidia_libraries(session.chorus).items():
            session.note(f"{name} is in {folder or 'neither pip nor a toolkit'}.")

    run = session.run("version", [session.chorus, "--version"], 10)
    session.add(run.outcome("chorus starts", run.output))
    list_gpus(session)
    # On the CPU, to tell a fault of MPI from one of the CUDA back end.
    command = [*session.mpirun(2), session.chorus, "doctor", "--device", "cpu"]
    run = session.run("mpi", command, 20)
    session.add(run.outcome("MPI starts two ranks"))
    if run.code != 0:
        session.why_no_mpi = "MPI does not start here"


def run_doctor(session: Session, check: str, ranks: int, env: dict[str, str]) -> Run:
    launcher = session.mpirun(ranks) if ranks > 1 else []
    command = [*launcher, session.chorus, "doctor", "--device", "cuda"]
    run = session.run(check, command, 60, env=env)
    session.add(run.outcome(check))
    # A job goes on without such a kernel, so the doctor itself does not fail.
    for line in re.findall(r"^.*REJECTED for .*", run.output, re.MULTILINE):
        session.add(Outcome(f"{check}, {line.split(':')[0]}", Status.FAILED, line, run.log))
    session.quote(run)
    return run


def doctor(session: Session) -> None:
    if run_doctor(session, "one rank", 1, {}).code == NO_GPU_EXIT_CODE:
        session.why_stopped = "chorus doctor finds no GPU"
        return

    shared, apart = "two ranks that share a GPU", "a rank on each GPU, with NCCL"
    if reason := session.why_not_several_ranks(sharing=True):
        session.skip(shared, reason)
    else:
        first = session.env.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        run_doctor(session, shared, 2, {"CUDA_VISIBLE_DEVICES": first})
    if reason := "needs two GPUs" if session.gpus == 1 else session.why_no_mpi:
        session.skip(apart, reason)
    else:
        run_doctor(session, apart, session.gpus, {})
    if session.emulated:
        session.skip("NVIDIA's own cuBLASLt and NCCL", "needs a GPU; the emulator has stand-ins")
