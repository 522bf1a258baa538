"""On an emulated Hopper GPU: the libraries' kernels, their trials, and those that fail them."""

import json
import re
from pathlib import Path

import pytest
import tiny_models
from support.cli import DETAILS, chorus, generate, token_rows, write_rows
from support.emulator import CUDA, emulated
from support.families import CORE_MODELS, DENSE_MODELS
from support.matrix import FULL_MATRIX, with_quick
from support.models import assert_matches_transformers, random_model

# The first step is too large for a graph, and more than eight rows decode together.
ROWS = token_rows([270, 1, 17, 130, 2, 33, 5, 70, 3, 9])
FLAGS = [*CUDA, *DETAILS, "--max-new-tokens", 5, "--ignore-eos"]
LAYERS = 5
PAGED = {"cublaslt", "flashinfer-prefill", "flashinfer-decode"}
LIBRARIES = dict.fromkeys([*DENSE_MODELS, "qwen3_5"], PAGED)
LIBRARIES["deepseek_v3"] = {"cublaslt", "flashinfer-ragged", "flashinfer-latent", "cutlass"}
TRACE_NAMES = {"cublasLtMatmul": "cublaslt"}


def hopper(forced, env=None, **settings):
    """`forced` is the candidate that each op takes without a trial, or empty for real trials."""
    env = {"CHORUS_TEST_KERNELS": forced, "XDG_CACHE_HOME": str(Path("cache").resolve())} | (
        env or {}
    )
    return emulated(env, capability=90, **settings)


def libraries_in(trace):
    names = re.findall(r"(?:library|ran) ([\w-]+)", Path(trace).read_text())
    return {TRACE_NAMES.get(name, name) for name in names}


def chosen_kernels(job):
    chosen = job.record["kernels"]["chosen"]
    return {kernel for by_size in chosen.values() for kernel in by_size.values()}


def assert_right(model):
    assert_matches_transformers(model, "out.jsonl", "--dtype", "bf16", "--greedy")


@pytest.mark.parametrize("name", with_quick(CORE_MODELS, "granite_hybrid"))
def test_tiny_models_through_every_adapter(tiny, name):
    job = generate(tiny / name, ROWS, *FLAGS, **hopper("first", trace="trace"))
    assert_right(tiny / name)
    assert libraries_in("trace") == LIBRARIES.get(name, PAGED | {"cutlass"})
    is_hybrid = name.startswith(("granite_hybrid", "qwen3_5"))
    assert ("chunked-scan" in chosen_kernels(job)) == is_hybrid


@pytest.mark.parametrize(
    ("name", "flags", "ranks"),
    [
        ("qwen3_moe", ["--max-batch-tokens", 100, "--no-cuda-graphs"], None),
        (
            "mistral",
            ["--max-batch-tokens", 100, "--no-cuda-graphs", "--block-size-tokens", 1],
            None,
        ),
        ("deepseek_v3", ["--max-batch-tokens", 200, "--no-cuda-graphs", "--tp", 2], 2),
        ("qwen3_5_moe", ["--max-batch-tokens", 100, "--pp", 2], 2),
        ("mixtral", ["--ep", 2], 2),
    ],
)
@FULL_MATRIX
def test_the_last_candidates_on_other_layouts(tiny, name, flags, ranks):
    job = generate(tiny / name, ROWS, *FLAGS, *flags, ranks=ranks, **hopper("last"))
    assert_right(tiny / name)
    assert "cublaslt-8" in chosen_kernels(job)


DOCUMENT, *ENDINGS = (
    row["prompt_token_ids"] for row in token_rows([258, 10, 17, 18, 17, 20, 3, 2])
)
# Prompts that are scored would not be taken from the prefix cache.
QUESTIONS = [
    {"prompt_token_ids": DOCUMENT + ending, "sampling": {"skip_prompt_log_probs": True}}
    for ending in ENDINGS
]


# The first prompt writes the end of the prefix in the step in which the others read it.
@pytest.mark.parametrize(
    ("kernels", "step_tokens"),
    with_quick([("auto", 400), ("auto", 250), ("portable", 250)], ("auto", 400)),
)
def test_prompts_that_share_a_prefix(llama, kernels, step_tokens):
    flags = [*FLAGS, "--no-cuda-graphs", "--kernels", kernels, "--max-batch-tokens", step_tokens]
    job = generate(llama, QUESTIONS, *flags, **hopper("first", trace="trace"))
    assert job.record["cached_prompt_tokens"] == 6 * 256
    for row in job.rows:
        del row["response_meta"]["prompt_logprobs"]
    write_rows(job.rows, "out.jsonl")
    assert_right(llama)
    if step_tokens == 400:  # one step, with a pass for the prefix and one for the rests
        assert Path("trace").read_text().count("library flashinfer-prefill") == 2 * LAYERS


@FULL_MATRIX
def test_prompts_that_share_a_prefix_keep_their_bytes(llama):
    flags = [*FLAGS, "--deterministic"]
    together = generate(llama, QUESTIONS, *flags, "--max-batch-tokens", 250, **hopper(""))
    assert (
        together.data
        == generate(llama, QUESTIONS, *flags, "--max-batch-size", 1, **emulated()).data
    )


@FULL_MATRIX
def test_tokens_that_are_sent_straight_to_their_experts_reach_cutlass(tiny):
    flags = [*FLAGS, "--ep", 2, "--no-cuda-graphs"]
    generate(tiny / "mixtral", ROWS[1:4], *flags, ranks=2, **hopper("first", trace="trace-%p"))
    assert_right(tiny / "mixtral")
    assert ["cutlass" in libraries_in(trace) for trace in Path().glob("trace-*")] == [True, True]


@pytest.mark.parametrize("flags", [["--kernels", "portable"], ["--deterministic"]])
def test_portable_kernels_use_no_library(tiny, flags):
    job = generate(tiny / "mixtral", ROWS[1:3], *FLAGS, *flags, **hopper("", trace="trace"))
    assert_right(tiny / "mixtral")
    assert libraries_in("trace") == set()
    assert job.record["kernels"] == {"mode": "portable"}
    assert not Path("cache").exists()


@pytest.mark.parametrize(
    ("name", "flags", "ranks"),
    with_quick(
        [
            ("qwen3_moe", (), None),
            ("qwen3_moe", ("--quantize", "int4"), None),
            ("deepseek_v3", ("--tp", 2), 2),
            ("mixtral", ("--ep", 2), 2),
        ],
        ("qwen3_moe", (), None),
    ),
)
def test_warp_groups_keep_the_bytes_of_the_portable_kernels(tiny, name, flags, ranks):
    def data(**options):
        return generate(tiny / name, ROWS[2:], *FLAGS, "--deterministic", *flags, **options).data

    assert data(ranks=ranks, **hopper("")) == data(ranks=ranks, **emulated())


def test_a_job_through_the_warp_group_product(tiny):
    job = generate(tiny / "mixtral", ROWS[2:], *FLAGS, **hopper("last"))
    assert "warp-groups" in chosen_kernels(job)
    assert_right(tiny / "mixtral")


def test_an_fp16_hybrid_keeps_its_precision(tiny):
    job = generate(tiny / "qwen3_5", ROWS[2:4], *FLAGS, "--dtype", "fp16", **hopper("first"))
    assert_matches_transformers(tiny / "qwen3_5", "out.jsonl", "--dtype", "fp16", "--greedy")
    assert chosen_kernels(job) == {"cublaslt-1"}


def test_a_job_on_hopper_says_when_it_lacks_the_vendor_kernels(llama):
    missing = {"CHORUS_VENDOR_KERNELS": "missing.so"}
    job = generate(llama, ROWS[1:3], *FLAGS, **hopper("first", missing))
    assert re.search("slower without FlashInfer and CUTLASS .*missing.so", job.stderr)
    assert chosen_kernels(job) == {"cublaslt-1"}
    assert "FlashInfer" not in generate(llama, ROWS[1:3], *FLAGS, **emulated(missing)).stderr


# Trials take the emulator long, so this model and its steps are as small as can be.
TRIAL_FLAGS = [*FLAGS, "--max-batch-tokens", 24, "--max-batch-size", 10, "--no-cuda-graphs"]
TRIAL_ROWS = token_rows([20, 1, 2, 3, 1, 2, 3, 1, 2, 3])


@pytest.fixture
def small_model(llama):
    settings = dict(tiny_models.DENSE, num_hidden_layers=1, hidden_size=64, intermediate_size=32)
    settings |= dict(num_attention_heads=2, num_key_value_heads=1, head_dim=64)
    return random_model("model", llama, "mixtral", num_local_experts=4, **settings)


def with_trials(hang_seconds=600, **settings):
    """By the emulator's count of work, every library is faster than our own kernels."""
    env = {"CHORUS_TEST_TRIAL_SECONDS": str(hang_seconds)}
    return hopper("", env, counted_time=1, multiprocessors=2, **settings)


def test_the_first_job_tries_the_kernels_and_later_ones_know(small_model):
    first = generate(small_model, TRIAL_ROWS, *TRIAL_FLAGS, **with_trials())
    assert_right(small_model)
    assert "kernels   chosen in" in first.stderr
    assert first.record["kernels"]["rejected"] == {}
    libraries = {re.sub(r"-\d+$", "", kernel) for kernel in chosen_kernels(first)}
    assert libraries - {"portable"} == PAGED | {"cutlass"}

    # Rank 0 tells the other replica, which tries nothing by itself.
    again = generate(small_model, TRIAL_ROWS, *TRIAL_FLAGS, ranks=2, **with_trials())
    assert "chosen in" not in again.stderr
    assert again.record["kernels"] == first.record["kernels"]

    # Only attention depends on the size of the cache's blocks.
    generate(small_model, TRIAL_ROWS, *TRIAL_FLAGS, "--block-size-tokens", 5, **with_trials())
    (file,) = Path("cache/chorus/kernels").iterdir()
    other_blocks = [shape for shape in json.loads(file.read_text()) if "in blocks of 5" in shape]
    assert [shape.split()[0] for shape in other_blocks] == ["Attention"] * 2

    file.write_text(file.read_text()[:100])
    mended = generate(small_model, TRIAL_ROWS, *TRIAL_FLAGS, **with_trials())
    assert "kernels   chosen in" in mended.stderr
    assert mended.data == first.data


@pytest.mark.parametrize(
    ("fault", "kernel", "reason"),
    with_quick(
        [
            ("wrong:flashinfer-prefill", "flashinfer-prefill", r"it is wrong: row \d+, column"),
            ("wrong:cublaslt", "cublaslt-1", "it is wrong"),
            ("crash:cutlass", "cutlass-128", "it crashes .*a planted crash"),
            ("hang:flashinfer-decode", "flashinfer-decode", "it hangs for over 3 s"),
        ],
        ("crash:cutlass", "cutlass-128", "it crashes .*a planted crash"),
    ),
)
def test_a_faulty_candidate_is_rejected_and_the_job_goes_on(small_model, fault, kernel, reason):
    options = with_trials(3 if "hang" in fault else 600, library_fault=fault)
    # The second job learns of the fault from the first.
    for _ in range(2):
        job = generate(small_model, TRIAL_ROWS, *TRIAL_FLAGS, **options)
        assert re.search(f"notice: the kernel {kernel} is rejected for .*{reason}", job.stderr)
        assert f"to try again, delete {Path('cache').resolve()}" in job.stderr
        assert any(kernel in kernels for kernels in job.record["kernels"]["rejected"].values())
        assert kernel not in chosen_kernels(job)
    assert_right(small_model)


def test_a_cache_that_cannot_be_written_costs_only_a_notice(small_model):
    Path("cache").write_text("a file")
    job = generate(small_model, TRIAL_ROWS[:1], *TRIAL_FLAGS, **with_trials())
    assert "the choice of kernels is not kept for the next job" in job.stderr


@FULL_MATRIX
def test_the_doctor_shows_choices_and_rejections(small_model):
    options = with_trials(library_fault="wrong:flashinfer-latent,wrong:cutlass", devices=1)
    generate(small_model, TRIAL_ROWS, *TRIAL_FLAGS, **options)
    report = chorus("doctor", **options).stdout
    working = ["cublaslt-8", "flashinfer-prefill", "flashinfer-ragged", "chunked-scan"]
    for kernel in [*working, "cublaslt-fp8-4", "cutlass-fp8", "warp-groups", "warp-groups-fp8"]:
        assert f"GPU 0, {kernel}: agrees with the portable kernel" in report
    assert re.search("flashinfer-latent: REJECTED for Attention .*it is wrong", report)
    assert re.search(r"Attention for prompts \(bf16, 2 x 64.*: flashinfer-prefill at 24", report)
    assert re.search(r"ExpertLinear \(bf16, 4 of 4 .*: cutlass-32 is REJECTED", report)


@FULL_MATRIX
def test_the_bench_times_every_candidate(tiny):
    flags = ["--bench", "--json", *CUDA, "--seconds-per-op", 1e-9, "--steps", "9x1@5", "1x17"]
    flags += ["--models", tiny / "deepseek_v3", tiny / "granite_hybrid"]
    flags += ["--ops", "Linear", "Attention", "ExpertLinear", "Recur"]
    done = chorus("doctor", *flags, "--peak-tflops", 1, "--peak-gbps", 1, **with_trials())
    _, *ops = map(json.loads, done.stdout.splitlines())
    times = [item for op in ops for item in op.get("kernels", {}).items()]
    assert {kernel for kernel, seconds in times if isinstance(seconds, float)} == {
        "portable",
        *(f"cublaslt-{number}" for number in range(1, 9)),
        *(f"flashinfer-{kind}" for kind in ("prefill", "ragged", "decode", "latent")),
        *("cutlass-128", "cutlass-32", "warp-groups", "chunked-scan"),
    }
    assert all(op["seconds"] == op["kernels"][op["kernel"]] for op in ops if "kernels" in op)
