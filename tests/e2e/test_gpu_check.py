"""scripts/gpu-check: its bundle runs anywhere, its kernels can be rebuilt there, and its report and
results tell passes, faults and skips."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch
from support.machine import BUILD, ROOT, cannot_run
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_recurrent_gated_delta_rule

sys.path.append(str(ROOT / "bench"))
from gpu_check import bundle, models, torch_ops  # noqa: E402

pytestmark = [
    pytest.mark.slow("gpu-check"),
    pytest.mark.xdist_group("gpu-check"),
    pytest.mark.skipif(BUILD.name == "sanitizers", reason="only releases are bundled"),
]

LATER_STEPS = ["ops", "sizes", "models", "op-times", "jobs", "bench", "fp8-job", "sanitizer"]
# The doctor's largest products grow with the multiprocessors.
SMALL_GPUS = {"CHORUS_EMULATOR_MULTIPROCESSORS": "2"}
STEP_KERNELS = "runtime/cuda/kernels/step.cu"


def gpu_check(*arguments, code, checkout=ROOT, env=None):
    if not (BUILD / "tests/chorus-emulated").exists():
        cannot_run("this build has no CUDA back end")
    command = [checkout / "scripts/gpu-check", *arguments]
    env = env or os.environ | {"CHORUS_BUILD_DIR": str(BUILD)}
    done = subprocess.run(command, capture_output=True, text=True, timeout=1800, env=env)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    gpu_check("--bundle", "--bundle-folder", folder / "real", code=0)
    gpu_check("--bundle", "--emulated", "--bundle-folder", folder / "emulated", code=0)
    return folder


class Elsewhere:
    """A GPU machine: a copy of the checkout without its environments or its build, and a bundle."""

    def __init__(self, packed=None):
        self.checkout = Path("elsewhere").resolve()
        kinds = ["--cached", "--others", "--exclude-standard"]
        listing = subprocess.check_output(["git", "ls-files", *kinds], cwd=ROOT, text=True)
        for name in listing.splitlines():
            if (ROOT / name).is_file():
                (self.checkout / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, self.checkout / name)
        if packed:
            shutil.copytree(packed, self.checkout / "build/gpu-bundle")

    def run(self, *arguments, code, **variables):
        """The environment has only the way to Python, to the toolkit and to the system's tools."""
        Path("tools").mkdir(exist_ok=True)
        Path("tools/python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
        Path("tools/python3").chmod(0o755)
        env = {"PATH": f"{Path('tools').resolve()}:{os.defpath}"} | variables
        cache = (BUILD / "CMakeCache.txt").read_text()
        if nvcc := re.search(r"^CMAKE_CUDA_COMPILER:\w+=(/.*)", cache, re.MULTILINE):
            env["PATH"] += f":{Path(nvcc[1]).parent}"
        # The default is set for a GPU, and a busy machine must not fail a step. A later one wins.
        limit = ["--time-limit", "3600"]
        return gpu_check(*limit, *arguments, code=code, checkout=self.checkout, env=env)

    def edit(self, name, old, new):
        text = (self.checkout / name).read_text()
        assert old in text
        (self.checkout / name).write_text(text.replace(old, new))


def read_report(folder="out"):
    """Each check's result and detail in the latest run, by step."""
    runs = range(1, len(os.listdir(folder)) // 2 + 1)
    names = {name for run in runs for name in (f"logs-{run}.tar.gz", f"report-{run}.md")}
    assert set(os.listdir(folder)) == {*names, "results.json"}
    text = Path(folder, f"report-{runs[-1]}.md").read_text()
    _, *sections = re.split("^## ", text, flags=re.MULTILINE)
    row = re.compile(r"^\| (.+?) \| (passed|FAILED|CUT OFF|skipped) \| (.*) \|$", re.MULTILINE)
    return {s.split()[0]: {check: rest for check, *rest in row.findall(s)} for s in sections}


def results(checks):
    return {result for result, _ in checks.values()}


def records(kind, path="out/results.json"):
    return [record for record in json.loads(Path(path).read_text()) if record["kind"] == kind]


def test_the_bundle_runs_elsewhere_with_an_empty_environment_and_nvcc_rebuilds_its_kernels(bundles):
    machine = Elsewhere(bundles / "real")
    files = [path for path in machine.checkout.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 64 << 20
    machine.edit(STEP_KERNELS, "RopeTableKernel", "EditedRopeKernel")
    loaded = Path("loaded").resolve()
    loaded.mkdir()
    tracing = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(loaded / "process")}
    machine.run("--output", "out", code=1, CUDA_VISIBLE_DEVICES="", **tracing)

    report = read_report()
    assert report["machine"]["chorus starts"][0] == "passed"
    assert report["machine"]["MPI starts two ranks"][0] == "passed"
    library = machine.checkout / "build/gpu-kernels/libchorus_kernels.so"
    assert report["kernels"]["the kernels build"][1].endswith("; compiled step.cu")
    assert report["kernels"]["chorus loads them"] == ["passed", str(library)]
    tools = Path(sys.executable).parent
    listing = subprocess.check_output([tools / "cuobjdump", "-res-usage", library], text=True)
    assert "EditedRopeKernel" in listing and "RopeTableKernel" not in listing
    assert "FlashAttention" in listing
    assert results(report["doctor"]) == {"FAILED"}
    for step in LATER_STEPS:
        assert report[step] == {"all": ["skipped", "chorus doctor finds no GPU"]}

    traces = "".join(path.read_text() for path in loaded.iterdir())
    libraries = {Path(path).resolve() for path in re.findall("calling init: (.+)", traces)}
    assert any(machine.checkout in p.parents and p.name.startswith("libmpi") for p in libraries)
    originals = {(ROOT / ".conda").resolve(), BUILD.resolve()}
    assert [path for path in libraries if originals & set(path.parents)] == []


def test_three_calls_under_the_emulator_make_one_results_file(bundles):
    machine = Elsewhere(bundles / "emulated")
    machine.run("--steps", "doctor", "sizes", "models", "--output", "out", code=0, **SMALL_GPUS)
    report = read_report()
    assert report["kernels"] == {"the bundle has the checkout's kernels": ["passed", ""]}
    assert report["doctor"]["a rank on each GPU, with NCCL"][0] == "passed"
    assert report["sizes"]["Cuda/RealSizeTest.DecodesTenSequencesOf128k"][0] == "passed"
    assert report["sizes"]["the real sizes"][0] == "skipped"
    assert results(report["models"]) == {"passed"}
    for dtype in ("bf16", "fp16", "fp32"):
        assert f"qwen3 {dtype} matches transformers" in report["models"]
    assert "qwen3 bf16 --deterministic --tp 2 gives the same bytes" in report["models"]
    assert "qwen3 bf16 --deterministic --pp 2 gives the same bytes" in report["models"]

    machine.run("--call", "2", "--output", "out", code=0)
    report = read_report()
    assert results(report["op-times"]) == results(report["jobs"]) == {"passed"}
    ops = records("op")
    assert len({op["model"] for op in ops}) == 5
    assert {op["op"] for op in ops} == torch_ops.OPS.keys() - {"JoinShares", "Rescale"}
    assert all(op["seconds"] > 0 and op["torch_seconds"] > 0 for op in ops)
    assert len({(job["model"], job["workload"]) for job in records("job")}) == 3 * 5

    machine.run("--call", "3", "--output", "out", code=0)
    report = read_report()
    assert report["bench"]["mixed runs"][0] == "passed"
    assert report["fp8-job"]["llama-3.1-8b fp8, fp8 cache"][0] == "passed"
    targets = [("bench", "mixed target"), ("fp8-job", "target")]
    for step, check in [*targets, ("sanitizer", "racecheck")]:
        assert report[step][check] == ["skipped", "needs a GPU"]
    assert {"models", "jobs", "bench"} <= {step["step"] for step in records("checks")}
    assert records("op") == ops
    with tarfile.open("out/logs-1.tar.gz") as logs:
        assert b"--device cuda" in logs.extractfile("logs/models-qwen3-fp16.log").read()

    [whole] = [step for step in records("checks") if step["step"] == "op-times"]
    part = ["--steps", "op-times", "--shapes", "qwen3-4b", "--ops", "Embed", "--output", "out"]
    printed = machine.run(*part, code=0)
    assert "| Embed |" in printed and "Part of the step lost" not in printed
    assert whole in records("checks")

    # Nor does it help to relabel them: the program has said where each figure was taken.
    relabelled = [op | {"gpu": "NVIDIA H100", "emulated": False} for op in ops]
    Path("relabelled.json").write_text(json.dumps(relabelled))
    for path in ("out/results.json", "relabelled.json"):
        assert "not from a GPU" in machine.run("--publish", path, code=1)
    page = "docs/gpu-results.md"
    assert (machine.checkout / page).read_text() == (ROOT / page).read_text()


def test_an_edited_kernel_is_what_the_later_steps_run(bundles):
    machine = Elsewhere(bundles / "emulated")
    machine.edit(STEP_KERNELS, "fmaf(scale, values[i], sums[i])", "GAIN * values[i]")
    machine.run("--steps", "sizes", "--output", "out", code=1)
    report = read_report()
    assert report["kernels"]["step.cu compiles"][0] == "FAILED"
    assert report["sizes"] == {"all": ["skipped", "the checkout's kernels did not build"]}
    assert [step["step"] for step in records("checks")] == ["machine", "kernels"]

    machine.edit(STEP_KERNELS, "GAIN", "2")
    machine.run("--steps", "sizes", "--output", "out", code=1)
    report = read_report()
    assert report["kernels"]["the kernels build"][1].endswith("; compiled step.cu")
    failed = [check for check, (result, _) in report["sizes"].items() if result == "FAILED"]
    assert failed == ["Cuda/RealSizeTest.EmbedsFromATableOfOver2To31Values"]
    assert all("with edited kernels" in step["commit"] for step in records("checks")[1:])

    machine.run("--steps", "kernels", "--output", "out", code=0)
    assert read_report()["kernels"]["the kernels build"][1].endswith("; compiled nothing")

    machine.edit("runtime/ops.h", "struct LinearOp {", "struct LinearOp {\n  int more;")
    machine.run("--steps", "kernels", "--output", "out", code=1)
    assert "make a new bundle" in read_report()["kernels"]["the kernels build"][1]


def test_a_wrong_kernel_fails_its_steps_and_the_run_goes_on(bundles):
    steps = ["--steps", "doctor", "ops", "--output", "out"]
    Elsewhere(bundles / "emulated").run(*steps, code=1, CHORUS_EMULATOR_BREAK="mma", **SMALL_GPUS)
    report = read_report()
    assert report["doctor"]["one rank"][0] == "FAILED"
    assert "REJECTED" in report["doctor"]["one rank, GPU 0, cublaslt-1"][1]
    assert report["ops"]["Cuda/AttentionTest"][0] == "FAILED"
    assert report["ops"]["Cuda/RowOpsTest"][0] == "passed"


def test_a_run_that_is_out_of_time_still_reports():
    gpu_check("--emulated", "--output", "out", "--time-limit", "0.001", code=1)
    report = read_report()
    assert list(report) == ["machine", "kernels", "doctor", *LATER_STEPS]
    assert report["doctor"]["one rank"][0] == "CUT OFF"


def test_a_bundle_that_would_not_fit_with_the_checkout_is_refused(monkeypatch):
    monkeypatch.setattr(bundle, "lay_out", lambda build, emulated, tree: tree.mkdir())
    monkeypatch.setattr(bundle, "checkout_bytes", lambda: (64 << 20) - 1)
    with pytest.raises(SystemExit, match="must fit in 64 MiB"):
        bundle.pack(BUILD, emulated=False, bundle=Path("bundle"))
    assert not Path("bundle").exists()


def test_the_docs_are_made_from_the_merged_results():
    machine = Elsewhere()
    page = machine.checkout / "docs/gpu-results.md"
    machine.run("--publish", code=0)
    assert page.read_text() == (ROOT / "docs/gpu-results.md").read_text()

    origin = {"gpu": "Made-up GPU", "emulated": False, "commit": "abc", "kernels": "0"}
    origin["kernel_flags"] = ""
    job = origin | {"kind": "job", "model": "m", "workload": "mixed", "scale": 2}
    job |= {"prompt_tokens": 3000, "generated_tokens": 9000}
    op = origin | {"kind": "op", "time": "2030-01-01", "model": "m", "tp": 8, "ep": 1}
    op |= {"step": "1x1", "op": "Linear", "shape": {"tokens": 1, "gated": True, "bias": False}}
    op |= {"calls": 3, "seconds": 20e-6, "roofline_seconds": 15e-6, "torch_seconds": 30e-6}
    op |= {"peak_flops": 7e14, "peak_bytes": 3e12}
    variant = job | {"time": "2030-01-03", "run_seconds": 3, "kernel_flags": "-DTILE=64"}
    newer = job | {"time": "2030-01-02", "run_seconds": 4}
    Path("new.json").write_text(json.dumps([newer, variant]))
    Path("old.json").write_text(json.dumps([job | {"time": "2030-01-01", "run_seconds": 5}, op]))
    machine.run("--publish", "new.json", code=0)
    machine.run("--publish", "old.json", code=0)
    section = page.read_text().split("## Made-up GPU")[1]
    assert "| m | `mixed` | 2 | 4.0 | 2,250 | 3,000 |\n\n" in section
    assert "| Linear | tokens 1, gated | 3 | 20.0 | 75% | 30.0 | 1.50× |" in section

    Path("bad.json").write_text('[{"kind": "op"}]')
    assert "holds no results" in machine.run("--publish", "bad.json", code=1)


def test_the_tiny_models_take_few_jobs_and_still_every_way():
    few, every = (
        models.plan_jobs(models.MODELS, True, 1, every_way) for every_way in (False, True)
    )
    assert len(few) <= 60 and set(few) <= set(every)
    assert all(job.base in few for job in few)
    assert {(job.model, job.ranks) for job in few} == {(job.model, job.ranks) for job in every}
    assert {(job.flags, job.layout) for job in few} == {(job.flags, job.layout) for job in every}


def test_the_recurrence_that_pytorch_is_timed_on_is_the_delta_rule():
    q, k, v = torch.nn.functional.normalize(torch.randn(3, 2, 150, 8), dim=-1)
    log_decay, beta = torch.rand(2, 2, 150, 1)
    state = torch.randn(2, 8, 8)
    inputs = (q[:, :, None], k[:, :, None], v[:, :, None], -log_decay / 9, beta)
    expected, last = torch_recurrent_gated_delta_rule(
        *inputs, initial_state=state[:, None].clone(), output_final_state=True
    )
    actual = torch_ops.scan(q / 8**0.5, k, v, -log_decay / 9, beta, state)
    torch.testing.assert_close(actual, expected[:, :, 0])
    torch.testing.assert_close(state, last[:, 0])
