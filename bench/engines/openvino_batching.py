"""OpenVINO GenAI's continuous batching, on a model that `optimum-cli` exports."""

import contextlib
import functools
import itertools
import json
import math
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
import openvino
import openvino_genai
from workloads import Request

from engines import Generate, Options, blocks_needed, converted

BLOCK_TOKENS = 32  # fixed on the CPU


def export(model: Path, weights: str, folder: Path) -> None:
    command = ["optimum-cli", "export", "openvino", "--model", str(model), str(folder)]
    command += ["--task", "text-generation-with-past", "--weight-format", weights]
    if weights == "int4":
        # The usual group has 128 weights, but must divide every row.
        config = json.loads((model / "config.json").read_text())
        group = math.gcd(128, config["hidden_size"], config["intermediate_size"])
        command += ["--sym", "--ratio", "1", "--group-size", str(group)]
    subprocess.run([*command, "--disable-convert-tokenizer"], stdin=subprocess.DEVNULL, check=True)


@contextlib.contextmanager
def load(model: Path, options: Options, requests: list[Request]) -> Iterator[Generate]:
    weights = options["weights"]
    folder = converted(model, f"openvino-{weights}", functools.partial(export, model, weights))
    scheduler = openvino_genai.SchedulerConfig()
    scheduler.enable_prefix_caching = True
    scheduler.max_num_batched_tokens = options["step_tokens"]
    scheduler.num_kv_blocks = blocks_needed(requests, BLOCK_TOKENS) + 8
    # By default it keeps the cache, and some activations, in eight bits.
    properties = {
        "KV_CACHE_PRECISION": options["cache"],
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": options["activation_group"],
        "INFERENCE_PRECISION_HINT": options["products"],
    }
    pipeline = openvino_genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", properties)
    request_ids = itertools.count()

    def add(request: Request) -> Any:
        prompt, count = request
        ids = openvino.Tensor(numpy.array([prompt], dtype=numpy.int64))
        config = openvino_genai.GenerationConfig(max_new_tokens=count, ignore_eos=True)
        return pipeline.add_request(next(request_ids), ids, config)

    def generate(job: list[Request]) -> int:
        handles = []
        for request in job:
            handles.append(add(request))
            # It looks for a cached prefix only when a row is added.
            while options["in_turn"] and not handles[-1].can_read():
                pipeline.step()
        while pipeline.has_non_finished_requests():
            pipeline.step()
        return sum(len(handle.read_all()[0].generated_ids) for handle in handles)

    yield generate
