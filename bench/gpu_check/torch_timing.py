"""Times PyTorch on the ops that chorus has timed, and as it did: in graphs, on data beyond L2.

    python -m gpu_check.torch_timing OPS.json cuda|cpu

Prints a line of JSON for each op, with its index and `torch_seconds` or `torch_error`. `cpu` only
tries this program.
"""

import json
import math
import statistics
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from gpu_check.torch_ops import OPS, Call

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
CACHES_OF_DATA = 3
MOST_CALLS = 512  # fewer than chorus makes, as Python is slow to record them
SECONDS_PER_SAMPLE = 2e-3
SAMPLES = 5


class Operands:
    """Gives each of an op's calls the next copy of each operand."""

    def __init__(self, op: dict[str, Any], device: str) -> None:
        self.device, self.dtype = device, DTYPES[op["dtype"]]
        self.cold_bytes = CACHES_OF_DATA * op["cache_bytes"]
        self.calls = min(math.ceil(self.cold_bytes / max(op["bytes"], 1)), MOST_CALLS)
        self.copies: list[torch.Tensor] = []
        self.call = self.operand = 0

    def __call__(self, *size: int, fp32: bool = False) -> torch.Tensor:
        values = math.prod(size)
        if self.call == 0:
            dtype = torch.float32 if fp32 else self.dtype
            pitch = math.ceil(values / 128) * 128  # so that each copy is aligned
            count = min(math.ceil(self.cold_bytes / (pitch * dtype.itemsize)), self.calls)
            self.copies.append(torch.randn(count, pitch, dtype=dtype, device=self.device))
        copies = self.copies[self.operand]
        self.operand += 1
        return copies[self.call % len(copies), :values].view(size)

    def indices(self, count: int, end: int) -> torch.Tensor:
        return torch.randint(end, [count], device=self.device)

    def make_calls(self, op: dict[str, Any]) -> list[Call]:
        calls = []
        for number in range(self.calls):
            self.call, self.operand = number, 0
            calls.append(OPS[op["op"]](self, SimpleNamespace(**op["shape"])))
        return calls


def seconds_on_host(calls: list[Call], device: str) -> float:
    start = time.perf_counter()
    for call in calls:
        call()
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - start


def seconds_in_graph(calls: list[Call]) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(SAMPLES + 1)]
    for event in events:  # the first replay is not timed
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    pairs = zip(events, events[1:], strict=False)
    return float(statistics.median(start.elapsed_time(end) for start, end in pairs)) / 1e3


def time_op(op: dict[str, Any], device: str) -> float:
    calls = Operands(op, device).make_calls(op)
    seconds_on_host(calls[:1], device)  # loads the kernels, which a capture forbids
    estimate = seconds_on_host(calls, device)
    if device == "cpu":
        return estimate / len(calls)
    calls *= math.ceil(SECONDS_PER_SAMPLE / estimate)
    return seconds_in_graph(calls) / len(calls)


def main() -> None:
    ops, device = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]
    figures: dict[str, dict[str, object]] = {}
    # The ops that take most of a step go first, in case time runs out.
    for index in sorted(range(len(ops)), key=lambda i: -ops[i]["calls"] * (ops[i]["seconds"] or 0)):
        op = ops[index]
        key = json.dumps([op["op"], op["shape"]])
        if key not in figures:
            try:
                with torch.no_grad():
                    figures[key] = {"torch_seconds": time_op(op, device)}
            except RuntimeError as error:  # such as no memory, or no kernel for this GPU
                figures[key] = {"torch_error": str(error).partition("\n")[0]}
        print(json.dumps({"index": index, "torch": torch.__version__, **figures[key]}), flush=True)


if __name__ == "__main__":
    main()
