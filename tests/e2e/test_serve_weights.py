"""A server takes new weights without a restart, and lends its memory to a trainer."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support.cli import chorus, token_rows
from support.emulator import CUDA, emulated
from support.matrix import FULL_MATRIX
from support.models import copy_model, edit_json, edit_weights, load_reference
from support.server import serve, wait_until

PROMPTS = [row["prompt_token_ids"] for row in token_rows([3, 9, 5, 12] * 2, prefix=16)]
# So few rows run at once that every replica gets some.
FLAGS = ["--weights-root", ".", "--max-batch-size", 2]
NVLS = ["--inference-moe-token-dispatcher-type", "nvls"]


def train(model, name="trained"):
    """A copy in which every tensor has changed."""

    def edit(tensors):
        for key, tensor in tensors.items():
            tensors[key] = (tensor * (1 + 0.2 * torch.randn(tensor.shape))).to(tensor.dtype)

    folder = copy_model(model, name)
    edit_weights(folder, edit)
    return folder


def answers(server, prompts=PROMPTS):
    settings = dict(max_tokens=4, seed=1, temperature=1, logprobs=1, ignore_eos=True)
    return server.post("/v1/completions", prompt=prompts, **settings)["choices"]


def assert_every_replica_answers(server, replicas, expected):
    def tokens():
        name = "vllm:generation_tokens_total"
        return [server.metric(name, engine=str(replica)) for replica in range(replicas)]

    def all_have_answered():
        assert answers(server) == expected
        return all(now > then for now, then in zip(tokens(), before, strict=True))

    before = tokens()
    wait_until(all_have_answered)


def fresh_answers(model, *flags, prompts=PROMPTS, **options):
    with serve(model, *FLAGS, *flags, **options) as server:
        return answers(server, prompts)


def reload(server, folder, status=200):
    reply = server.post("/update_weights_from_disk", model_path=str(folder), status=status)
    assert reply["success"] == (status == 200)
    return reply["message"]


def release(server, *tags):
    server.post("/release_memory_occupation", tags=tags)


def resume(server, *tags):
    server.post("/resume_memory_occupation", tags=tags)


def to_megatron(model):
    chorus("convert", "--model", model, "--output", "megatron")
    return "megatron"


@pytest.mark.parametrize(
    "family, ranks, layout, replicas",
    [
        ("gpt2", None, [], 1),
        ("llama", 4, ["--tp", 2, "--pp", 2], 1),
        ("qwen3_moe", 2, ["--ep", 2], 2),
        ("granite_hybrid", 2, [], 2),
        ("deepseek_v3", 2, ["--tp", 2], 1),
    ],
)
def test_a_reload_gives_the_bytes_of_a_fresh_start(tiny, family, ranks, layout, replicas):
    first, trained = copy_model(tiny / family), train(tiny / family)
    expected = fresh_answers(trained)
    with serve(first, *FLAGS, *layout, ranks=ranks) as server:
        original = answers(server)
        assert all(old != new for old, new in zip(original, expected, strict=True))
        reload(server, trained)
        assert_every_replica_answers(server, replicas, expected)

        release(server)
        reload(server, first)
        resume(server)
        assert_every_replica_answers(server, replicas, original)


@pytest.mark.parametrize(
    "family, ranks, layout",
    [
        ("llama", 2, ["--tp", 2]),
        pytest.param("qwen3_5_moe", 2, ["--ep", 2, *NVLS], marks=FULL_MATRIX),
        pytest.param("deepseek_v3", 4, ["--tp", 2, "--pp", 2], marks=FULL_MATRIX),
    ],
)
def test_emulated_gpus_with_graphs(tiny, family, ranks, layout):
    first, trained = copy_model(tiny / family), train(tiny / family)
    # With one prompt, the steps are the same in every run, and so are the default kernels' bytes.
    flags, prompts = [*CUDA, *layout, "--no-speculate"], PROMPTS[:1]
    expected = fresh_answers(trained, *flags, prompts=prompts, ranks=ranks, **emulated())
    with serve(first, *FLAGS, *flags, ranks=ranks, **emulated(trace="trace.%p")) as server:
        trace = Path(f"trace.{server.rank(ranks - 1).pid}")

        def calls(kind):
            lines = (line.split() for line in trace.read_text().splitlines())
            return [int(line[1]) for line in lines if line[0] == kind]

        original = answers(server, prompts)
        assert original != expected
        allocations, replays = calls("malloc"), len(calls("graph"))
        reload(server, trained)
        assert answers(server, prompts) == expected
        assert calls("malloc") == allocations
        assert len(calls("graph")) > replays > 0

        serving = sum(allocations) - sum(calls("free"))
        release(server, "weights", "kv_cache")
        # What stays is cuBLASLt's 4 MiB, 1 MiB for NCCL's window, and room for one plan.
        assert sum(calls("malloc")) - sum(calls("free")) < 6 << 20 < serving / 10
        reload(server, first)
        resume(server, "weights")
        resume(server, "kv_cache")
        assert sum(calls("malloc")) - sum(calls("free")) == serving
        assert answers(server, prompts) == original


def test_every_form_in_which_a_trainer_saves(tiny):
    first, trained = copy_model(tiny / "qwen3_moe"), train(tiny / "qwen3_moe")
    load_reference(trained).save_pretrained("fp32_shards", max_shard_size="100KB")
    Path("state_dict").mkdir()
    tensors = safetensors.torch.load_file(trained / "model.safetensors")
    torch.save({f"module.{k}": v for k, v in tensors.items()}, "state_dict/pytorch_model.bin")
    expected = fresh_answers(trained)
    with serve(first, *FLAGS, "--pp", 2, ranks=2) as server:
        original = answers(server)
        for folder in ["fp32_shards", "state_dict", to_megatron(trained), "megatron/iter_0000000"]:
            reload(server, folder)
            assert answers(server) == expected, folder
            reload(server, first)
            assert answers(server) == original


def in_fp8(folder):
    def quantise(tensors):
        for name in [name for name in tensors if name.endswith("proj.weight")]:
            tensors[name] = (tensors[name] * 64).to(torch.float8_e4m3fn)
            tensors[f"{name}_scale"] = torch.tensor(1 / 64)

    edit_weights(folder, quantise)
    edit_json(folder / "config.json", quantization_config={"quant_method": "fp8"})
    return folder


def test_weights_may_come_in_fp8(llama):
    folder = in_fp8(train(llama))
    expected = fresh_answers(folder)
    with serve(llama, *FLAGS) as server:
        reload(server, folder)
        assert answers(server) == expected
    with serve(in_fp8(copy_model(llama)), *FLAGS) as server:
        reload(server, folder)
        plain = copy_model(llama, "plain")
        assert "not quantised, and the running model's is fp8" in reload(server, plain, status=400)
        assert answers(server) == expected


@pytest.mark.parametrize("on_gpu", [False, True])
def test_new_weights_are_quantised_as_the_first_were_also_while_released(tiny, on_gpu):
    model, flags = tiny / "qwen3_moe", ["--quantize", "int4", "--kv-cache-dtype", "int8"]
    flags += [*CUDA, "--deterministic"] if on_gpu else []
    options = emulated() if on_gpu else {}
    folder = train(model)
    with serve(model, *FLAGS, *flags, **options) as server:
        server.post("/release_memory_occupation")
        reload(server, folder)
        server.post("/resume_memory_occupation")
        after = answers(server, PROMPTS[:2])
    assert after == fresh_answers(folder, *flags, prompts=PROMPTS[:2], **options)


def test_a_bad_folder_leaves_the_old_weights_on_every_rank(tiny):
    model = tiny / "qwen3"

    def diverge(tensors):
        tensors["model.norm.weight"][-1] = torch.nan  # which only the last stage reads

    edit_weights(train(model, "diverged"), diverge)
    edit_json(train(model, "other_norms") / "config.json", rms_norm_eps=0.01)
    with open(train(model, "half_written") / "model.safetensors", "r+b") as file:
        file.truncate(50_000)

    Path("escapes").mkdir()
    Path("escapes/model.safetensors").symlink_to(model / "model.safetensors")
    Path("indexed").mkdir()
    index = {"weight_map": {"a": str(model / "model.safetensors")}}
    Path("indexed/model.safetensors.index.json").write_text(json.dumps(index))

    # With no config beside it, the save's own settings are compared.
    shutil.copytree(to_megatron("other_norms"), "bare_megatron")
    Path("bare_megatron/config.json").unlink()

    with serve(model, *FLAGS, "--pp", 2, ranks=2) as server:
        original = answers(server)
        message = reload(server, "diverged", 400)
        assert message.startswith("rank 1: ") and "model.norm.weight has a value" in message
        assert "config.json: rms_norm_eps is 0.01" in reload(server, "other_norms", 400)
        assert "config.json: rms_norm_eps is 0.01" in reload(server, "megatron", 400)
        assert "layernorm_epsilon" in reload(server, "bare_megatron", 400)
        assert "the file is truncated" in reload(server, "half_written", 400)
        assert "leads outside --weights-root" in reload(server, "escapes", 403)
        assert "is not a file of this folder" in reload(server, "indexed", 400)
        assert answers(server) == original


def test_routed_experts_after_a_release_and_a_reload(tiny):
    first, trained = copy_model(tiny / "qwen3_moe"), train(tiny / "qwen3_moe")
    flags = [*FLAGS, "--return-routed-experts"]

    def routes(server):
        body = {"input_ids": PROMPTS, "sampling_params": {"max_new_tokens": 4, "temperature": 0}}
        replies = server.post("/generate", body, return_routed_experts=True)
        return [reply["meta_info"]["routed_experts"] for reply in replies]

    with serve(trained, *flags) as server:
        expected = routes(server)
    with serve(first, *flags, "--tp", 2, "--pp", 2, ranks=4) as server:
        assert routes(server) != expected
        release(server)
        reload(server, trained)
        resume(server)
        assert routes(server) == expected
