"""The step that times whole jobs: each workload on a dense, a sparse and a hybrid model."""

import json
import math
import random
import re
from pathlib import Path

from shape import write_tokenizer
from workloads import WORKLOADS, Request, write_requests

from gpu_check import shapes
from gpu_check.figures import jobs_table
from gpu_check.report import Outcome, Status
from gpu_check.results import Record
from gpu_check.session import Session

MODELS = ["qwen3-4b", "qwen3-30b-a3b", "qwen3.5-9b"]
# In the order of running. Each takes 5 to 45 s on an H100.
SCALES = {"mixed": 48, "single": 6, "rollouts": 16, "long-prompts": 24, "shared-prefix": 96}
LEAST_SECONDS = 3


def requests_of(workload: str, scale: int, emulated: bool) -> list[Request]:
    requests = list(WORKLOADS[workload](random.Random(0), scale))
    if emulated:
        vocabulary = shapes.TINY["vocab_size"]
        return [([token % vocabulary for token in prompt[:6]], 3) for prompt, _ in requests[:2]]
    return requests


def time_job(
    session: Session, model: Path, workload: str, scale: int, requests: list[Request], *flags: str
) -> Record | None:
    """Reports why if there is no figure."""
    check = f"{model.name} {workload}"
    rows, output = session.scratch / "job.jsonl", session.scratch / "job.out.jsonl"
    command: list[object] = [session.chorus, "generate", write_requests(requests, rows), output]
    command += ["--model", model, "--device", "cuda", "--random-weights", "--warm-up"]
    # Random weights repeat themselves, which would flatter speculation.
    command += ["--overwrite", "--ignore-eos", "--no-speculate", *flags]
    command += ["--temperature", 1] if workload == "rollouts" else []
    command += ["--max-batch-size", 2, "--max-batch-tokens", 16] if session.emulated else []
    command += ["--kv-cache-buffer-size-gb", 0.01] if session.emulated else []
    run = session.run(f"{check} {scale}", command, 150)
    if run.code != 0:
        if "this rank's weights take" in run.output:
            session.skip(check, "the weights do not fit on this GPU")
        else:
            session.add(run.outcome(check))
        return None
    facts = json.loads(Path(f"{output}.run.json").read_text())
    if facts["generated_tokens"] != (expected := sum(count for _, count in requests)):
        detail = f"generated {facts['generated_tokens']} tokens, not {expected}"
        session.add(Outcome(check, Status.FAILED, detail, run.log))
        return None
    for took in re.findall(r"^kernels +chosen in (.*)", run.output, re.MULTILINE):
        session.add(Outcome(f"{check} tries the kernels", Status.PASSED, took))
    if rejected := facts["kernels"]["rejected"]:
        session.add(Outcome(f"{check} rejects no kernel", Status.FAILED, str(rejected), run.log))
    kept = ["rows", "prompt_tokens", "cached_prompt_tokens", "generated_tokens", "preemptions"]
    return {key: facts[key] for key in [*kept, "load_seconds", "run_seconds"]} | {
        "model": model.name,
        "workload": workload,
        "scale": scale,
        "ran_on": facts["layout"]["device"],
    }


def time_long_enough(session: Session, model: Path, workload: str) -> Record | None:
    """A job that ends too soon to be timed runs again at a larger scale."""
    scale = 1 if session.emulated else SCALES[workload]

    def time_at(scale: int) -> Record | None:
        requests = requests_of(workload, scale, session.emulated)
        return time_job(session, model, workload, scale, requests)

    job = time_at(scale)
    if job and job["run_seconds"] < LEAST_SECONDS and not session.emulated:
        scale = math.ceil(scale * min(2 * LEAST_SECONDS / job["run_seconds"], 8))
        job = time_at(scale)
    return job


def time_jobs(session: Session) -> None:
    names = [name for name in MODELS if name in (session.choices.shapes or MODELS)]
    if not names:
        session.skip("all", f"only {', '.join(MODELS)} fit on one GPU")
    models = [session.scratch / "shapes" / name for name in names]
    for model in models:
        vocabulary = shapes.write_config(model.name, model, tiny=session.emulated)
        write_tokenizer(vocabulary, model / "tokenizer.json")
    jobs = []
    for workload in session.choices.workloads or SCALES:
        for model in models:
            if job := time_long_enough(session, model, workload):
                jobs.append(job)
                session.record("job", [job])
                rate = job["generated_tokens"] / job["run_seconds"]
                detail = f"{rate:,.0f} tokens/s for {job['run_seconds']:.1f} s"
                session.add(Outcome(f"{model.name} {workload}", Status.PASSED, detail))
    if jobs:
        session.note(jobs_table(jobs))
