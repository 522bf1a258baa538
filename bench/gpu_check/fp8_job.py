"""The step that times Llama-3.1-8B's shape in FP8, with 1,000 tokens in and out."""

import random

from shape import write_tokenizer

from gpu_check import shapes
from gpu_check.figures import jobs_table
from gpu_check.jobs import time_job
from gpu_check.report import Outcome, Status
from gpu_check.results import Record
from gpu_check.session import Session
from gpu_check.speed import judge

MODEL = "llama-3.1-8b"
TOKENS = 1000
# Output tokens a second that NVIDIA publishes for TensorRT-LLM on one H100.
TARGET = 15_220
# As many as an H100 holds to their end with each kind of cache.
ROWS = {"fp8": 448, "auto": 232}
LEAST_SECONDS_FOR_A_JOB = 45


def rate_of(job: Record) -> float:
    return float(job["generated_tokens"] / job["run_seconds"])


def time_fp8_job(session: Session) -> None:
    model = session.scratch / "shapes" / MODEL
    vocabulary = shapes.write_config(MODEL, model, tiny=session.emulated)
    write_tokenizer(vocabulary, model / "tokenizer.json")
    rng = random.Random(0)
    jobs: list[Record] = []
    for cache, full_rows in ROWS.items():
        workload = f"fp8, {cache} cache"
        if jobs and not session.emulated and session.seconds_left < LEAST_SECONDS_FOR_A_JOB:
            session.skip(f"{MODEL} {workload}", "too little time is left; run this step alone")
            continue
        rows, tokens = (2, 5) if session.emulated else (full_rows, TOKENS)
        requests = [(rng.choices(range(3, vocabulary), k=tokens), tokens) for _ in range(rows)]
        flags = ["--quantize", "fp8", "--kv-cache-dtype", cache]
        if job := time_job(session, model, workload, rows, requests, *flags):
            jobs.append(job)
            session.record("job", [job])
            detail = f"{rate_of(job):,.0f} tokens/s for {job['run_seconds']:.1f} s"
            session.add(Outcome(f"{MODEL} {workload}", Status.PASSED, detail))
    if not jobs:
        return
    session.note(jobs_table(jobs))
    if session.emulated:
        session.skip("target", "needs a GPU")
    elif "H100" not in (session.gpu_name or ""):
        session.skip("target", "it is for an H100")
    else:
        best = max(map(rate_of, jobs))
        session.add(judge("target", best, TARGET, f"{best:,.0f} tokens/s, for {TARGET:,}"))
