"""The step that runs the tiny models: against transformers, and for the same bytes."""

import json
import random
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from gpu_check import ROOT
from gpu_check.process import Run
from gpu_check.report import Outcome, Status
from gpu_check.session import UNTRIED_CANDIDATES, Session

# The first four reach every kind of layer.
MODELS = ["qwen3", "deepseek_v3", "qwen3_5_moe", "granite_hybrid", "gpt2", "llama", "mistral"]
MODELS += ["qwen2", "granite_dense", "mixtral", "qwen3_moe", "qwen3_5"]
WITH_EXPERTS = {"deepseek_v3", "qwen3_5_moe", "granite_hybrid", "mixtral", "qwen3_moe"}
DTYPES = ["bf16", "fp16", "fp32"]
TORCH_ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "2"}
DETERMINISTIC = ("--deterministic",)
# Rows take these in turn. A prompt that is scored is never taken from the prefix cache.
SAMPLING: list[dict[str, object]] = [
    {"temperature": 0},
    {"temperature": 0.9, "top_k": 50, "top_p": 0.95, "n": 2, "skip_prompt_log_probs": True},
    {"temperature": 0, "skip_prompt_log_probs": True},
    {"temperature": 1.1, "min_p": 0.02, "repetition_penalty": 1.2, "frequency_penalty": 0.3},
]


BATCHINGS = [("--max-batch-size", "1"), ("--max-batch-tokens", "16"), ("--no-cuda-graphs",)]
BATCHINGS += [("--kernels", "portable")]  # no early launches, and no warp-group GEMM
TWO_WAY = ("--tp", "2")
EXPERT_LAYOUTS = [("--ep", "2"), ("--ep", "2", "--inference-moe-token-dispatcher-type", "nvls")]


@dataclass(frozen=True)
class Job:
    model: str
    dtype: str
    flags: tuple[str, ...] = ()
    ranks: int = 1
    layout: tuple[str, ...] = ()  # of several ranks; none makes them replicas

    def __str__(self) -> str:
        replicas = [f"{self.ranks} replicas"] if self.ranks > 1 and not self.layout else []
        return " ".join([self.model, self.dtype, *self.flags, *self.layout, *replicas])

    @property
    def base(self) -> "Job":
        """The job whose bytes this one must give."""
        return (
            Job(self.model, self.dtype, DETERMINISTIC) if DETERMINISTIC[0] in self.flags else self
        )


def plan_model(model: str, number: int, several_ranks: bool, every_way: bool) -> list[Job]:
    """Unless it is to run in every way, a model takes one way of each kind, chosen by `number`."""

    def choose(ways: list[Job], turn: int = number) -> list[Job]:
        return ways if every_way else [ways[turn % len(ways)]]

    dtype = DTYPES[number % len(DTYPES)]
    jobs = [Job(model, "bf16"), Job(model, dtype, DETERMINISTIC)]
    if every_way:
        jobs = [Job(model, each, flags) for each in DTYPES for flags in ((), DETERMINISTIC)]
    batchings = [Job(model, dtype, DETERMINISTIC + flags) for flags in BATCHINGS]
    jobs += choose(batchings, number // len(DTYPES))  # so that each meets each dtype
    if not several_ranks:
        return jobs
    split = [Job(model, dtype, flags, 2, TWO_WAY) for flags in (DETERMINISTIC, ())]
    if model not in WITH_EXPERTS:
        return jobs + choose(split)
    experts = [Job(model, dtype, DETERMINISTIC, 2, layout) for layout in EXPERT_LAYOUTS]
    experts += [Job(model, dtype, (), 2, EXPERT_LAYOUTS[0])]
    return jobs + choose(experts + split)


def plan_jobs(models: list[str], several_ranks: bool, gpus: int, every_way: bool) -> list[Job]:
    """Model by model, so that a run which is cut off has tried everything on the first."""
    first = models[0]
    jobs = plan_model(first, 0, several_ranks, every_way=True)
    jobs.append(Job(first, "bf16", ("--attention-backend", "unfused")))
    if several_ranks:
        others = [(2, ("--pp", "2")), (2, (*TWO_WAY, "--sequence-parallel")), (2, ())]
        others += [(4, (*TWO_WAY, "--pp", "2"))] if gpus >= 4 else []
        jobs += [Job(first, DTYPES[0], DETERMINISTIC, ranks, layout) for ranks, layout in others]
    for number, model in enumerate(models[1:], start=1):
        jobs += plan_model(model, number, several_ranks, every_way)
    return jobs


def write_rows(session: Session) -> Path:
    # On a GPU, the longest prompts have their keys split among blocks when they decode alone.
    lengths = [1, 18, 5, 2] if session.emulated else [1, 17, 530, 64, 270, 33, 5, 70, 2, 16]
    rng = random.Random(0)
    rows = []
    for number, length in enumerate(lengths):
        prompt = [rng.randrange(3, 521) for _ in range(length)]
        count = rng.randint(3, 4) if session.emulated else rng.randint(8, 40)
        sampling = SAMPLING[number % len(SAMPLING)] | {"max_new_tokens": count}
        rows.append(json.dumps({"prompt_token_ids": prompt, "sampling": sampling}) + "\n")
    path = session.path_for("input", ".jsonl")
    path.write_text("".join(rows))
    return path


def write_models(session: Session, models: list[str]) -> bool:
    script = ROOT / "tests/reference/tiny_models.py"
    command = [sys.executable, script, session.scratch, *models]
    run = session.run("tiny models", command, 90, env=TORCH_ON_CPU)
    if run.code != 0:
        session.add(run.outcome("writing the tiny models"))
    return run.code == 0


def generate_command(session: Session, job: Job, rows: Path, output: Path) -> list[object]:
    launcher = session.mpirun(job.ranks) if job.ranks > 1 else []
    command = [*launcher, session.chorus, "generate", rows, output, "--device", "cuda"]
    command += ["--model", session.scratch / job.model, "--dtype", job.dtype, "--overwrite"]
    command += ["--return-token-ids", "--top-n-logprobs", 3, "--ignore-eos"]
    # By default the first job would take all of the GPU's memory.
    command += ["--kv-cache-buffer-size-gb", 0.02 if session.emulated else 0.25]
    return [*command, *job.flags, *job.layout]


def output_of(session: Session, job: Job) -> Path:
    return session.path_for(str(job), ".jsonl")


def split_by_sampling(session: Session, job: Job) -> dict[str, Path]:
    """Only the greedy rows must hold the reference's best tokens."""
    output = output_of(session, job)
    paths = {kind: session.scratch / f"{output.stem}.{kind}" for kind in ("greedy", "sampled")}
    with paths["greedy"].open("w") as greedy, paths["sampled"].open("w") as sampled:
        for row in map(json.loads, output.read_bytes().splitlines()):
            if row["sampling"].get("skip_prompt_log_probs"):
                del row["response_meta"]["prompt_logprobs"]  # empty, which would be a mismatch
            print(json.dumps(row), file=sampled if row["sampling"]["temperature"] else greedy)
    return paths


def compare_with_transformers(session: Session, jobs: list[Job]) -> None:
    """The jobs are of one model."""
    files = {job: split_by_sampling(session, job) for job in jobs}
    command = [sys.executable, "-m", "gpu_check.compare", session.scratch / jobs[0].model]
    for job, paths in files.items():
        command += [word for kind, path in paths.items() for word in (path, job.dtype, kind)]
    run = session.run(f"{jobs[0].model} compare", command, 120, env=TORCH_ON_CPU)
    verdicts = dict(re.findall(r"^verdict (.+?) ((?:ok|FAIL): .*)", run.output, re.MULTILINE))
    for job, paths in files.items():
        check = f"{job} matches transformers"
        found = {kind: verdicts.get(str(path), "") for kind, path in paths.items()}
        detail = ". ".join(f"{kind} {verdict}" for kind, verdict in found.items())
        if all(verdict.startswith("ok") for verdict in found.values()):
            session.add(Outcome(check, Status.PASSED, detail))
        elif run.code != 0 and not all(found.values()):
            session.add(run.outcome(check))
        else:
            session.add(Outcome(check, Status.FAILED, detail, run.log))


def compare_bytes(session: Session, job: Job, runs: dict[Job, Run]) -> None:
    check = f"{job} gives the same bytes"
    if runs[job.base].code != 0:
        session.skip(check, f"{job.base} did not finish")
        return
    ours, base = (output_of(session, each).read_bytes().splitlines() for each in (job, job.base))
    rows = range(max(len(ours), len(base)))
    differing = [row for row in rows if ours[row : row + 1] != base[row : row + 1]]
    if differing:
        session.add(Outcome(check, Status.FAILED, f"rows {differing} differ"))
    else:
        session.add(Outcome(check, Status.PASSED, f"{len(base)} rows"))


def check_models(session: Session) -> None:
    named = session.choices.models
    models = named or MODELS[: 1 if session.emulated else None]
    if not write_models(session, models):
        return
    if reason := session.why_not_several_ranks(sharing=session.gpus == 1):
        session.skip("jobs of several ranks", reason)
    rows = write_rows(session)
    jobs = plan_jobs(models, several_ranks=not reason, gpus=session.gpus, every_way=bool(named))
    # Jobs that hang must leave time to check those that finished.
    reserve = session.seconds_left / 3

    def generate(job: Job) -> Run:
        command = generate_command(session, job, rows, output_of(session, job))
        run = session.run(str(job), command, 40, reserve=reserve, env=UNTRIED_CANDIDATES)
        if run.code != 0:
            session.add(run.outcome(str(job)))
        return run

    runs = dict(zip(jobs, session.each(generate, jobs), strict=True))
    finished = [job for job in jobs if runs[job].code == 0]
    for job in finished:
        if job != job.base:
            compare_bytes(session, job, runs)
    groups = ([j for j in finished if j == j.base and j.model == name] for name in models)
    session.each(lambda group: compare_with_transformers(session, group), filter(None, groups))
