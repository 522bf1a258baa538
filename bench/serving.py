"""Compare chorus serve with a batch job, time a reload, and watch the server's memory.

Start it with scripts/bench serving.
"""

import argparse
import asyncio
import contextlib
import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import httpx
import measure
import workloads
from real_models import real_model

IN_FLIGHT = 500
SOAK_REQUESTS = 100_000
# So small that the server's own work is nearly all that there is.
SOAK_SHAPE = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "head_dim": 16}
SOAK_SHAPE |= {"num_attention_heads": 2, "num_key_value_heads": 1}
MIB = 1 << 20

Body = dict[str, Any]


@dataclass
class Server:
    url: str
    pid: int
    start_seconds: float

    def memory(self, field: str) -> int:
        """VmRSS, or its peak, VmHWM."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])

    def metric(self, name: str) -> float:
        text = httpx.get(f"{self.url}/metrics").text
        return sum(map(float, re.findall(rf"^{name}{{.*}} (\S+)$", text, re.MULTILINE)))


def command_for(
    args: argparse.Namespace, name: str, model: Path, replicas: int
) -> list[str | Path]:
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n"]
    command = [args.chorus, name, "--model", model, "--device", args.device]
    return [*launcher, str(replicas), *command] if replicas > 1 else command


@contextlib.contextmanager
def serve(
    args: argparse.Namespace, model: Path, *flags: str | Path, replicas: int = 1
) -> Iterator[Server]:
    command = [*command_for(args, "serve", model, replicas), "--port", "0"]
    start = time.perf_counter()
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            for line in process.stderr:
                if line.startswith("serving"):
                    yield Server(line.split()[1], process.pid, time.perf_counter() - start)
                    return
                if "error" in line:
                    print(line, end="", file=sys.stderr)
            raise measure.NoFigure("the server did not start")
        finally:
            process.terminate()


def open_client(server: Server) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=IN_FLIGHT)
    return aiohttp.ClientSession(server.url, connector=connector, timeout=aiohttp.ClientTimeout())


async def time_requests(server: Server, requests: list[workloads.Request], stream: bool) -> float:
    async def send(client: aiohttp.ClientSession, prompt: list[int], count: int) -> None:
        body = {"prompt": prompt, "max_tokens": count, "temperature": 0, "ignore_eos": True}
        async with client.post("/v1/completions", json=body | {"stream": stream}) as response:
            response.raise_for_status()
            await response.read()

    async with open_client(server) as client:
        start = time.perf_counter()
        await asyncio.gather(*(send(client, *request) for request in requests))
        return time.perf_counter() - start


def throughput(args: argparse.Namespace, model: Path) -> list[list[str]]:
    requests = list(workloads.mixed(random.Random(0), args.scale))
    path = workloads.write_requests(requests, args.folder / "serving-mixed.jsonl")
    tokens = sum(count for _, count in requests)

    def job() -> float:
        command = command_for(args, "generate", model, args.replicas)
        return measure.time_chorus(command, path, tokens, timeout=1800).seconds

    def served(stream: bool) -> float:
        # A new server each time, so that its prefix cache is empty.
        with serve(args, model, replicas=args.replicas) as server:
            seconds = asyncio.run(time_requests(server, requests, stream))
            if server.metric("vllm:generation_tokens_total") != tokens:
                raise measure.NoFigure("the server generated another number of tokens")
            return seconds

    # The job runs between the other two, whose order changes, so that drift favours none.
    ratios: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(args.repeats):
        first = turn % 2 == 0
        before, baseline, after = served(first), job(), served(not first)
        print(f"job {baseline:.2f} s, server {before:.2f} and {after:.2f} s", file=sys.stderr)
        ratios[first].append(baseline / before)
        ratios[not first].append(baseline / after)
    return [
        [
            f"`mixed`, {'streamed' if stream else 'not streamed'}",
            f"{statistics.median(values):.1%} of the job's tokens a second",
            "95%",
        ]
        for stream, values in ratios.items()
    ]


def reload(args: argparse.Namespace, model: Path) -> list[list[str]]:
    folder = args.folder / "serving-weights"
    shutil.copytree(model, folder, dirs_exist_ok=True)
    starts, reloads, growths = [], [], []
    for _ in range(args.repeats):
        with serve(args, folder, "--weights-root", folder) as server:
            peak = server.memory("VmHWM")
            update = f"{server.url}/update_weights_from_disk"
            response = httpx.post(update, json={"model_path": "."}, timeout=None)
            reloads.append(response.raise_for_status().elapsed.total_seconds())
            starts.append(server.start_seconds)
            growths.append(server.memory("VmHWM") - peak)
    times = f"{statistics.median(reloads):.2f} s, and the start {statistics.median(starts):.2f} s"
    return [
        ["A reload", times, "no longer than the start"],
        ["Its memory", f"the peak grows by {max(growths) / MIB:.0f} MiB", "no second copy"],
    ]


def soak_request(rng: random.Random) -> tuple[str, Body]:
    text = f"Count from {rng.getrandbits(40)}."
    settings = {"max_tokens": rng.randint(1, 4), "stream": rng.random() < 0.5}
    kind = rng.randrange(4)
    if kind == 0:
        return "/v1/completions", settings | {"prompt": text, "n": 2, "logprobs": 2}
    if kind == 1:
        return "/generate", {"text": text, "sampling_params": {"max_new_tokens": 2}}
    return "/v1/chat/completions", settings | {"messages": [{"role": "user", "content": text}]}


async def misbehave(server: Server, client: aiohttp.ClientSession, rng: random.Random) -> None:
    """Sends a malformed request, or leaves before the answer."""
    path, body = soak_request(rng)
    kind = rng.randrange(5)
    if kind < 2:
        bad = json.dumps(body)[:-5] if kind == 0 else json.dumps({"prompt": [2**30]})
        async with client.post(path, data=bad) as response:
            if response.status != 400:
                raise measure.NoFigure(f"a malformed request got {response.status}")
        return
    data = json.dumps(
        {"prompt": "Go on.", "max_tokens": 4000, "ignore_eos": True, "stream": kind == 2}
    )
    head = (
        f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    )
    reader, writer = await asyncio.open_connection("127.0.0.1", server.url.rsplit(":", 1)[1])
    writer.write((head + (data[:9] if kind == 4 else data)).encode())
    await (reader.readline() if kind == 2 else writer.drain())
    writer.close()


async def send_soak(server: Server, count: int, rng: random.Random) -> None:
    left = iter(range(count))

    async def keep_sending(client: aiohttp.ClientSession) -> None:
        for number in left:
            if number % 10 == 0:
                await misbehave(server, client, rng)
                continue
            path, body = soak_request(rng)
            async with client.post(path, json=body) as response:
                response.raise_for_status()
                await response.read()

    async with open_client(server) as client:
        await asyncio.gather(*(keep_sending(client) for _ in range(IN_FLIGHT)))


def soak(args: argparse.Namespace, model: Path) -> list[list[str]]:
    flags = ["--random-weights", "--config-overrides", json.dumps(SOAK_SHAPE), "--threads", "1"]
    rng, sizes = random.Random(0), []
    with serve(args, model, *flags, "--kv-cache-buffer-size-gb", "0.005") as server:
        for _ in range(10):
            asyncio.run(send_soak(server, args.requests // 10, rng))
            sizes.append(f"{server.memory('VmRSS') / MIB:.1f}")
            print(f"{sizes[-1]} MiB", file=sys.stderr)
        time.sleep(1)  # for the last disconnections and reports
        held = sum(server.metric(f"vllm:num_requests_{state}") for state in ("running", "waiting"))
        usage = server.metric("vllm:kv_cache_usage_perc")
    return [
        [
            f"Memory after each tenth of {args.requests:,} requests",
            f"{', '.join(sizes)} MiB",
            "flat",
        ],
        ["Left behind", f"{held:.0f} sequences, and {usage:.0%} of the cache", "nothing"],
    ]


def main() -> None:
    tasks = {task.__name__: task for task in (throughput, reload, soak)}
    parser = argparse.ArgumentParser(prog="scripts/bench serving", description=__doc__)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=tasks, default=list(tasks), help="default: all")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="default: cpu")
    add("--scale", type=int, default=1, help="of the mixed workload (1)")
    add("--replicas", type=int, default=1, help="that run it (1)")
    add("--requests", type=int, default=SOAK_REQUESTS, help=f"of the soak ({SOAK_REQUESTS})")
    args = measure.parse_job_arguments(parser, repeats=9)
    model = real_model(args.model)
    measure.print_figures(args, (row for name in args.tasks for row in tasks[name](args, model)))


if __name__ == "__main__":
    main()
