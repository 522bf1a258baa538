"""`llama-server` of llama.cpp or ik_llama.cpp, from PATH, for a Llama or Qwen3 model."""

import contextlib
import functools
import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workloads import Request

from engines import Generate, Options, converted, longest

QUANTIZED = {8: "Q8_0", 4: "Q4_0"}  # by bits


def write_gguf(model: Path, dtype: str, path: Path) -> None:
    """For timing only: the vocabulary is a placeholder."""
    import gguf
    import torch
    from safetensors.torch import load_file

    config = json.loads((model / "config.json").read_text())
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, config["model_type"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(["Ċ"] + [f"t{i}" for i in range(1, config["vocab_size"])])
    writer.add_token_merges(["t 1"])
    architecture = gguf.MODEL_ARCH[config["model_type"].upper()]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for key, tensor in load_file(model / "model.safetensors").items():
        name = names.get_name(key, try_suffixes=(".weight",))
        if tensor.dim() == 2 and dtype == "bfloat16":
            bits = tensor.bfloat16().view(torch.int16).numpy()
            writer.add_tensor(name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            stored = getattr(torch, dtype) if tensor.dim() == 2 else torch.float32
            writer.add_tensor(name, tensor.to(stored).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, kind: str, path: Path) -> None:
    """With the defaults, which keep a tied embedding table in more bits than Q4_0 has."""
    subprocess.run(["llama-quantize", source, path, kind], stdin=subprocess.DEVNULL, check=True)


def gguf_of(model: Path, weights: str) -> Path:
    """`weights` is a dtype of torch, or a type of `llama-quantize`. Both forks read one file."""

    def write(path: Path) -> None:
        if weights in QUANTIZED.values():
            quantize(gguf_of(model, "bfloat16"), weights, path)
        else:
            write_gguf(model, weights, path)

    return converted(model, f"{weights}.gguf", write)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@functools.cache
def known_flags(server: str) -> list[str]:
    usage = subprocess.run([server, "--help"], capture_output=True, text=True, check=False)
    return usage.stdout.replace(",", " ").split()


def find_server(fork: bool) -> str | None:
    """Both projects call it `llama-server`. Only the fork, ik_llama.cpp, has the flag `-rtr`."""
    servers = (shutil.which("llama-server", path=folder) for folder in os.get_exec_path())
    found = (path for path in servers if path and ("-rtr" in known_flags(path)) == fork)
    return next(map(os.path.abspath, found), None)


@contextlib.contextmanager
def load(model: Path, options: Options, requests: list[Request]) -> Iterator[Generate]:
    if not (program := find_server(options["fork"])):
        raise SystemExit("PATH has no such llama-server")
    path, slots = gguf_of(model, options["weights"]), min(options["rows"], len(requests))
    known = [flag for flag in options["flags_if_known"] if flag in known_flags(program)]
    flags = [*options["flags"], *known]
    port = free_port()
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def complete(request: Request) -> int:
        body = {"prompt": request[0], "n_predict": request[1], "temperature": 0}
        body |= {"ignore_eos": True, "cache_prompt": True}
        with client.open(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode()) as reply:
            return json.load(reply)["tokens_predicted"]

    def generate(job: list[Request]) -> int:
        with ThreadPoolExecutor(slots) as pool:
            return sum(pool.map(complete, job))

    def is_ready() -> bool:
        with contextlib.suppress(OSError), client.open(f"http://127.0.0.1:{port}/health"):
            return True
        return False

    command = [program, "-m", path.resolve(), "--host", "127.0.0.1", "--port", port]
    command += ["-np", slots, "-c", slots * (longest(requests) + 64)]
    command += ["-t", len(os.sched_getaffinity(0)), *flags]
    words = list(map(str, command))
    # It leaves a log in its working folder.
    with subprocess.Popen(words, cwd=path.parent, stdin=subprocess.DEVNULL) as server:
        try:
            while not is_ready():
                if server.poll() is not None:
                    raise SystemExit(f"llama-server ended with code {server.returncode}")
                time.sleep(0.1)
            yield generate
        finally:
            server.kill()
