"""Pipeline stages, sequence parallelism and replicas give the results of one process."""

import pytest
import tiny_models
from support.cases import ROWS, cache_gb, mixed_rows
from support.cli import DETAILS, chorus, generate, token_rows
from support.emulator import CUDA, emulated
from support.families import DENSE_MODELS
from support.matrix import with_quick
from support.models import assert_matches_transformers, copy_model, edit_weights, random_model

FLAGS = ["--return-token-ids", "--top-n-logprobs", 2, "--max-new-tokens", 12]
MIXED = mixed_rows([1, 2, 16, 33, 250, 7, 90, 15, 31, 64, 5, 12], prefix=70)
LAYOUTS = [
    (2, ["--pp", 2]),
    (4, ["--pp", 4]),
    (3, []),
    (2, ["--tp", 2, "--sequence-parallel"]),
    (8, ["--tp", 2, "--pp", 2]),
]


@pytest.mark.parametrize("name", with_quick(DENSE_MODELS, "llama"))
def test_the_same_bytes_with_both_engines(tiny, name):
    flags = [*FLAGS, "--max-batch-size", 5, "--threads", 1]
    base = generate(tiny / name, MIXED, *FLAGS).data
    for ranks, layout in LAYOUTS:
        for engine in ("dynamic", "static"):
            job = generate(tiny / name, MIXED, *flags, *layout, "--engine", engine, ranks=ranks)
            assert job.data == base, (layout, engine)


@pytest.mark.parametrize("name", with_quick(DENSE_MODELS, "qwen3"))
def test_without_determinism(tiny, name):
    flags = [*DETAILS, "--no-deterministic", "--dtype", "fp32", "--max-new-tokens", 8]
    for ranks, layout in LAYOUTS:
        generate(tiny / name, ROWS, *flags, *layout, "--threads", 1, ranks=ranks)
        assert_matches_transformers(tiny / name, "out.jsonl", "--greedy")


def test_chunks_and_preemption_in_a_pipeline_with_split_tokens(tiny):
    model, rows = tiny / "gpt2", token_rows([20, 25, 30, 35, 1, 9], prefix=17)
    flags = [*FLAGS, "--max-new-tokens", 40, "--ignore-eos"]
    base = generate(model, rows, *flags, "--kv-cache-buffer-size-gb", 0.1)
    # The fuller stage has 3 of the 5 layers, and the fuller rank 2 of the 4 heads.
    small = ["--kv-cache-buffer-size-gb", cache_gb(base, 200 * 3 / 5 / 2), "--max-batch-tokens", 17]
    layout = ["--tp", 3, "--pp", 2, "--sequence-parallel", "--threads", 1]
    job = generate(model, rows, *flags, *small, *layout, ranks=6)
    assert job.record["preemptions"] > 0
    assert job.data == base.data


def test_results_that_need_many_messages(llama):
    rows, flags = token_rows([90, 40]), ["--top-n-logprobs", 300, "--max-new-tokens", 2]
    staged = generate(llama, rows, *flags, "--pp", 2, ranks=2)
    assert staged.data == generate(llama, rows, *flags).data


def test_thirty_layers_on_four_stages(llama):
    settings = dict(tiny_models.DENSE, num_hidden_layers=30, hidden_size=32, intermediate_size=40)
    model = random_model("model", llama, "llama", **settings)
    job = generate(model, MIXED, *FLAGS, "--pp", 4, ranks=4)
    assert job.data == generate(model, MIXED, *FLAGS).data
    assert "no use for" not in job.stderr


@pytest.mark.parametrize("stored", ["only the head", "equal copies", "different copies"])
def test_tied_embeddings_however_they_are_stored(llama, stored):
    def edit(tensors):
        table = tensors["model.embed_tokens.weight"]
        tensors["lm_head.weight"] = table.flip(0) if stored == "different copies" else table.clone()
        if stored == "only the head":
            del tensors["model.embed_tokens.weight"]

    model, rows = copy_model(llama), token_rows([9])
    edit_weights(model, edit)
    staged = generate(model, rows, *FLAGS, "--pp", 3, ranks=3)
    assert staged.data == generate(model, rows, *FLAGS).data


@pytest.mark.parametrize(
    ("ranks", "flags", "message"),
    [
        (5, ["--tp", 2, "--pp", 2], "mpirun -n 4, 8 or another multiple of 4"),
        (6, ["--pp", 6], "give up to --tp 4 and --pp 5"),
    ],
)
def test_a_layout_error_comes_once_and_before_the_weights(llama, ranks, flags, message):
    model = copy_model(llama)
    (model / "model.safetensors").write_bytes(b"")
    done = chorus("generate", "--model", model, *flags, ranks=ranks, code=2)
    assert done.stderr.count(message) == 1


SHORT = [
    row | {"sampling": row["sampling"] | {"max_new_tokens": 8}}
    for row in mixed_rows([1, 2, 16, 33, 7, 20], prefix=20)
]


@pytest.mark.parametrize(
    ("ranks", "devices", "layout"),
    with_quick(
        [
            (8, 8, ["--tp", 2, "--pp", 2]),
            (3, 3, ["--pp", 3, "--max-batch-tokens", 16]),
            (6, 6, ["--tp", 3, "--pp", 2, "--sequence-parallel"]),
            (4, 1, ["--tp", 2, "--pp", 2, "--sequence-parallel"]),
            # The stages share GPUs, and the ranks of each stage have NCCL.
            (4, 2, ["--tp", 2, "--pp", 2]),
        ],
        (4, 2, ["--tp", 2, "--pp", 2]),
    ),
)
def test_emulated_gpus(tiny, ranks, devices, layout):
    model, flags = tiny / "gpt2", [*CUDA, *FLAGS, "--deterministic"]
    base = generate(model, SHORT, *flags, **emulated())
    options = emulated(devices=devices, memory_mb=64 * ranks // devices) | {"ranks": ranks}
    assert generate(model, SHORT, *flags, *layout, **options).data == base.data


def test_emulated_gpus_without_determinism(llama):
    flags = [*CUDA, *DETAILS, "--max-new-tokens", 8, "--tp", 2, "--pp", 2, "--sequence-parallel"]
    generate(llama, ROWS[:-1], *flags, ranks=8, **emulated(devices=8))
    assert_matches_transformers(llama, "out.jsonl", "--dtype", "bf16", "--greedy")
