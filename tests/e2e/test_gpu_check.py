"""scripts/gpu-check: its bundle runs anywhere, and its report tells passes, faults and skips."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from support.machine import BUILD, ROOT, cannot_run

pytestmark = [
    pytest.mark.slow("gpu-check"),
    pytest.mark.xdist_group("gpu-check"),
    pytest.mark.skipif(BUILD.name == "sanitizers", reason="only releases are bundled"),
]


def gpu_check(*arguments, code, checkout=ROOT, env=None):
    if not (BUILD / "tests/chorus-emulated").exists():
        cannot_run("this build has no CUDA back end")
    command = [checkout / "scripts/gpu-check", *arguments]
    env = env or os.environ | {"CHORUS_BUILD_DIR": str(BUILD)}
    done = subprocess.run(command, capture_output=True, text=True, timeout=700, env=env)
    assert done.returncode == code, done.stdout + done.stderr


def read_report(folder="out"):
    """Each check's result and detail, by step."""
    assert sorted(os.listdir(folder)) == ["logs.tar.gz", "report.md"]
    _, *sections = re.split("^## ", Path(folder, "report.md").read_text(), flags=re.MULTILINE)
    row = re.compile(r"^\| (.+?) \| (passed|FAILED|CUT OFF|skipped) \| (.*) \|$", re.MULTILINE)
    return {s.split()[0]: {check: rest for check, *rest in row.findall(s)} for s in sections}


def results(checks):
    return {result for result, _ in checks.values()}


def test_the_bundle_runs_elsewhere_with_an_empty_environment():
    # A copy of the checkout, without its environments or its build.
    checkout = Path("elsewhere").resolve()
    for folder in ("scripts", "gpu_check"):
        shutil.copytree(ROOT / folder, checkout / folder)
    gpu_check("--bundle", "--bundle-folder", checkout / "build/gpu-bundle", code=0)

    loaded = Path("loaded").resolve()
    loaded.mkdir()
    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "CUDA_VISIBLE_DEVICES": ""}
    env |= {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(loaded / "process")}
    gpu_check("--output", "out", code=1, checkout=checkout, env=env)

    report = read_report()
    assert report["machine"]["chorus starts"][0] == "passed"
    assert report["machine"]["MPI starts two ranks"][0] == "passed"
    assert results(report["doctor"]) == {"FAILED"}
    for step in ("ops", "models", "bench", "sanitizer"):
        assert report[step] == {"all": ["skipped", "chorus doctor finds no GPU"]}

    traces = "".join(path.read_text() for path in loaded.iterdir())
    libraries = {Path(path).resolve() for path in re.findall("calling init: (.+)", traces)}
    assert any(checkout in path.parents and path.name.startswith("libmpi") for path in libraries)
    originals = {(ROOT / ".conda").resolve(), BUILD.resolve()}
    assert [path for path in libraries if originals & set(path.parents)] == []


def test_a_run_under_the_emulator():
    gpu_check(
        "--emulated", "--output", "out", "--steps", "doctor", "models", "bench", "sanitizer", code=0
    )
    report = read_report()
    assert report["doctor"]["a rank on each GPU, with NCCL"][0] == "passed"
    assert results(report["models"]) == {"passed"}
    for dtype in ("bf16", "fp16", "fp32"):
        assert f"qwen3 {dtype} matches transformers" in report["models"]
    assert "qwen3 bf16 --deterministic --tp 2 gives the same bytes" in report["models"]
    assert "qwen3 bf16 --deterministic --pp 2 gives the same bytes" in report["models"]
    assert report["bench"]["mixed runs"][0] == "passed"
    for step, check in [("bench", "mixed target"), ("sanitizer", "racecheck")]:
        assert report[step][check] == ["skipped", "needs a GPU"]
    with tarfile.open("out/logs.tar.gz") as logs:
        assert b"--device cuda" in logs.extractfile("logs/models-qwen3-fp16.log").read()


def test_a_wrong_kernel_fails_its_steps_and_the_run_goes_on(monkeypatch):
    monkeypatch.setenv("CHORUS_EMULATOR_BREAK", "mma")
    gpu_check("--emulated", "--output", "out", "--steps", "doctor", "ops", code=1)
    report = read_report()
    assert report["doctor"]["one rank"][0] == "FAILED"
    assert report["ops"]["Cuda/AttentionTest"][0] == "FAILED"
    assert report["ops"]["Cuda/RowOpsTest"][0] == "passed"


def test_a_run_that_is_out_of_time_still_reports():
    gpu_check("--emulated", "--output", "out", "--time-limit", "0.001", code=1)
    report = read_report()
    assert list(report) == ["machine", "doctor", "ops", "models", "bench", "sanitizer"]
    assert report["doctor"]["one rank"][0] == "CUT OFF"
