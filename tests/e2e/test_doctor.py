"""chorus doctor, and the self-check at the start of a job on a GPU."""

import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from support.cli import CHORUS, LOCAL_MPI, MPIRUN, chorus, token_rows, write_rows
from support.emulator import emulated_program

DTYPES = ["bf16", "fp16", "fp32"]
MODES = [dtype + mode for dtype in DTYPES for mode in ("", ", deterministic")]
BROKEN = {"CHORUS_EMULATOR_BREAK": "mma"}
WRONG_VALUE = r"\d+ of \d+ values are wrong; value \d+ is \S+ instead of \S+, an error of \S+"


@pytest.fixture
def emulated():
    return emulated_program()


def small_gpus(count):
    """The doctor's largest products grow with the multiprocessors."""
    return {"CHORUS_EMULATOR_DEVICES": str(count), "CHORUS_EMULATOR_MULTIPROCESSORS": "2"}


def passed(report):
    return re.findall(r"^(.*): ok$", report, re.MULTILINE)


def failed(report):
    return re.findall(r"^(.*): FAILED: (.*)$", report, re.MULTILINE)


def on_rank(rank, subjects):
    return [f"rank {rank} on {socket.gethostname()}: {subject}" for subject in subjects]


def run_with_odd_rank(program, arguments, env):
    """Runs two ranks, the second with `env` too."""
    settings = [f"{name}={value}" for name, value in env.items()]
    ranks = ["-n", "1", program, *arguments, ":", "-n", "1", "env", *settings, program, *arguments]
    shared = [f"{name}={value}" for name, value in (LOCAL_MPI | small_gpus(2)).items()]
    words = [str(word) for word in ("env", *shared, *MPIRUN, *ranks)]
    return subprocess.run(words, capture_output=True, text=True, timeout=600)


def test_without_a_gpu_it_says_why_and_checks_each_instruction_set():
    done = chorus("doctor")
    lines = done.stdout.splitlines()
    assert lines[0] == chorus("--version").stdout.strip()
    assert Path(lines[1].split("the module is ")[1]).is_file()
    assert lines[2] == f"Host: {socket.gethostname()}"
    assert re.fullmatch(r"No GPU: .*(driver|GPU|toolkit).*", lines[4])
    sets = lines[3].split("instruction sets ")[1].split(", ")
    assert passed(done.stdout) == [f"CPU {name}, {dtype}" for dtype in DTYPES for name in sets]
    assert (lines[-1], done.stderr) == ("All checks passed.", "")


def test_a_copy_of_the_program_finds_the_mpi_module_where_it_was_built():
    report = chorus("doctor", "--device", "cpu", program=Path(shutil.copy(CHORUS, ".")).resolve())
    assert f"the module is {CHORUS.resolve().parent}/libchorus_mpi.so\n" in report.stdout


@pytest.mark.parametrize("ranks", [None, 2])
def test_asking_for_a_gpu_that_is_not_there_gives_one_line(ranks):
    done = chorus("doctor", "--device", "cuda", ranks=ranks, code=2)
    assert done.stdout == ""
    assert done.stderr.count("--device cuda: ") == 1
    assert ranks or len(done.stderr.splitlines()) == 1


def test_rank_zero_prints_for_all_ranks():
    report = chorus("doctor", ranks=3).stdout
    assert report.count("MPI: 3 ranks\n") == report.count("All checks passed.") == 1
    assert passed(report)[-3:] == [on_rank(rank, ["Collectives of hosts"])[0] for rank in range(3)]


def test_alone_it_checks_every_gpu(emulated):
    report = chorus("doctor", program=emulated, env=small_gpus(2)).stdout
    assert re.search(r"^CUDA: driver .*runtime .*cuBLASLt .*NCCL ", report, re.MULTILINE)
    assert re.search(r"^GPU 1: .*sm_80, 2 multiprocessors", report, re.MULTILINE)
    assert passed(report) == [f"GPU {gpu}, {mode}" for gpu in range(2) for mode in MODES]


def test_device_cpu_leaves_the_gpus_alone(emulated):
    report = chorus("doctor", "--device", "cpu", program=emulated, env=BROKEN).stdout
    assert {subject.split()[0] for subject in passed(report)} == {"CPU"}


@pytest.mark.parametrize("gpus", [1, 2])
def test_ranks_check_their_own_gpus_and_the_collectives(emulated, gpus):
    done = chorus("doctor", program=emulated, ranks=2, env=small_gpus(gpus))
    assert ("ranks share a GPU" in done.stderr) == (gpus == 1)
    assert "cannot register" not in done.stderr
    collectives = [f"Collectives of {what}" for what in ("hosts", "GPUs, bf16", "GPUs, fp16")]
    collectives += ["Symmetric windows"] * (gpus == 2) + ["Overlapped collectives"]
    collectives += ["Direct sends to experts", "Queueing ahead in later stages"]
    expected = []
    for rank in range(2):
        expected += on_rank(rank, [f"GPU {rank % gpus}, {mode}" for mode in MODES] + collectives)
    assert sorted(passed(done.stdout)) == sorted(expected)


def test_a_faulty_gpu_is_named_with_each_operation_that_it_gets_wrong(emulated):
    # A rank that cannot register memory is no failure: all ranks then do without.
    refusal = {"CHORUS_EMULATOR_NCCL_FAULT": "no-register:1"}
    done = run_with_odd_rank(emulated, ["doctor"], BROKEN | refusal)
    assert "cannot register buffers with NCCL (rank 1: " in done.stderr
    failures = failed(done.stdout)
    assert done.returncode == 1
    assert done.stdout.endswith(f"\n{len(failures)} checks failed.\n")
    operations = {}
    for subject, problem in failures:
        found = re.match(rf"(.*) \(\d.*\): {WRONG_VALUE}", problem)
        operations.setdefault(subject, set()).add(found[1])
    # fp32 does not use the broken instruction.
    broken = {"Attention", "ExpertLinear", "HeadLinear", "Linear", "the built-in model"}
    broken |= {"latent attention with its projections"}
    assert operations == dict.fromkeys(on_rank(1, [f"GPU 1, {mode}" for mode in MODES[:4]]), broken)


def test_a_rank_without_a_gpu_among_ranks_with_one_is_a_failure(emulated):
    done = run_with_odd_rank(emulated, ["doctor"], {"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 1
    assert [subject for subject, _ in failed(done.stdout)] == on_rank(1, ["GPU"])


@pytest.mark.parametrize(
    ("flags", "operation"), [([], "Attention"), (["--deterministic"], "Linear")]
)
def test_a_faulty_gpu_stops_a_job_before_any_row(emulated, tiny, flags, operation):
    arguments = ["generate", write_rows(token_rows([5])), "out.jsonl", "--model", tiny / "qwen3"]
    done = chorus(*arguments, *flags, program=emulated, env=BROKEN, code=1)
    message = rf"self-check in bf16: {operation} \(.*\): {WRONG_VALUE}.*run chorus doctor"
    assert re.search(message, done.stderr)
    assert [path for path in Path().glob("out.jsonl*") if path.stat().st_size > 0] == []


def test_one_faulty_rank_stops_the_others_with_one_message(emulated, tiny):
    arguments = ["generate", write_rows(token_rows([5])), "out.jsonl", "--model", tiny / "qwen3"]
    done = run_with_odd_rank(emulated, [*arguments, "--tp", "2"], BROKEN)
    assert done.returncode == 1
    assert re.findall(r"(rank \d): .*failed its self-check", done.stderr) == ["rank 1"]
    assert not Path("out.jsonl").exists()
