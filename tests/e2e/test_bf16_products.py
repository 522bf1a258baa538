"""A job takes bf16 products where they are faster, and keeps its arithmetic wherever it goes on."""

import shlex
from pathlib import Path

import pytest
from support.cases import SAMPLED
from support.cli import DETAILS, chorus, command, generate, instruction_sets_with_fma, token_rows
from support.emulator import CUDA, emulated
from support.jobs import run_record, stop_after_rows
from support.machine import FAST_BF16, ROOT

ROWS = token_rows([5, 30, 12, 9])
FLAGS = [*DETAILS, *SAMPLED, "--max-new-tokens", 8]
FAST, SLOW, REAL = ({FAST_BF16: value} for value in ("1", "0", ""))
OUT = Path("out.jsonl")


@pytest.fixture
def bytes_with(llama):
    """The output with and without bf16 products. It leaves the input, and no other file."""
    outputs = {
        enabled: generate(llama, ROWS, *FLAGS, flag).data
        for enabled, flag in [(True, "--bf16-products"), (False, "--no-bf16-products")]
    }
    assert outputs[True] != outputs[False]
    for path in Path().glob("out.jsonl*"):
        path.unlink()
    return outputs


def has_bf16_products(job):
    return job.record["settings"]["bf16_products"]


def test_the_default_follows_what_linux_says_of_the_processor(llama):
    words = Path("/proc/cpuinfo").read_text().split()
    faster = "amx_bf16" in words or ("avx512_bf16" in words and "GenuineIntel" not in words)
    job = generate(llama, ROWS, env=REAL)
    assert has_bf16_products(job) == faster == ("bf16 products by" in job.stderr)
    assert "slower" not in job.stderr


def test_the_default_is_the_faster_arithmetic_and_a_flag_overrules_it(llama, bytes_with):
    for env, flags, expected in [
        (FAST, [], True),
        (SLOW, [], False),
        (FAST, ["--no-bf16-products"], False),
        (SLOW, ["--bf16-products"], True),
    ]:
        job = generate(llama, ROWS, *FLAGS, *flags, env=env)
        assert (job.data, has_bf16_products(job)) == (bytes_with[expected], expected)
    assert not has_bf16_products(generate(llama, ROWS, "--dtype", "fp16", env=FAST))


def test_bf16_products_say_where_they_are_slower(llama):
    slowest = ["--instruction-set", instruction_sets_with_fma(llama)[-1]]
    job = ["generate", "--model", llama, "--prompt", "a", "--max-new-tokens", 1, *slowest]
    assert "slower than the default" in chorus(*job, "--bf16-products", env=REAL).stderr
    by_default = chorus(*job, env=REAL).stderr
    assert "slower" not in by_default and "bf16 products" not in by_default


@pytest.mark.parametrize(("flag", "env"), [("--bf16-products", SLOW), ("--no-bf16-products", FAST)])
def test_the_doctor_times_either_kind(llama, flag, env):
    small = ["--steps", "1x1", "--ops", "Embed", "--peak-tflops", 1, "--peak-gbps", 1]
    done = chorus("doctor", "--bench", "--device", "cpu", "--models", llama, *small, flag, env=env)
    assert ("bf16 products" in done.stdout) == (flag == "--bf16-products")


def test_bf16_products_are_another_job_and_need_bf16(llama):
    job = ["generate", "--model", llama, "--prompt", "a", "--output", OUT]
    chorus(*job, env=SLOW)
    assert "--bf16-products was false" in chorus(*job, "--bf16-products", code=2).stderr
    assert "needs --dtype bf16" in chorus(*job, "--bf16-products", "--dtype=fp16", code=2).stderr
    chorus(*job, "--overwrite", env=FAST)
    refusal = chorus(*job, "--no-bf16-products", code=2).stderr
    assert "--bf16-products was true and is now false" in refusal
    assert "keeps" not in chorus(*job, "--dtype=fp32", code=2).stderr
    chorus(*job, "--overwrite", "--no-bf16-products", "--dtype=fp16")


@pytest.mark.parametrize("first", [True, False])
def test_rank_0_decides_for_a_cluster_of_two_kinds(llama, bytes_with, first):
    # Rank 0 sees `first`, and rank 1 the opposite.
    wrapper = f'{FAST_BF16}=$(((OMPI_COMM_WORLD_RANK + {int(first)}) % 2)) exec "$@"'
    job = command("generate", "in.jsonl", OUT, "--model", llama, *FLAGS, "--device", "cpu")
    done = chorus("-c", wrapper, "-", *job, "--pp", 2, ranks=2, program="bash")
    assert OUT.read_bytes() == bytes_with[first]
    assert ("rank 1: --bf16-products is slower" in done.stderr) == first


@pytest.mark.parametrize(("began", "goes_on"), [(FAST, SLOW), (SLOW, FAST)])
def test_a_resumed_job_keeps_what_it_began_with(llama, bytes_with, began, goes_on):
    job, enabled = ["generate", "in.jsonl", OUT, "--model", llama, *FLAGS], began == FAST
    stop_after_rows(job, 2, env=began)
    done = chorus(*job, "--tp", 2, ranks=2, env=goes_on)
    assert OUT.read_bytes() == bytes_with[enabled] and run_record()["resumed_rows"] == 2
    assert f"keeps --{'' if enabled else 'no-'}bf16-products" in done.stderr
    assert "nothing is left to do" in chorus(*job, env=goes_on).stderr

    # So does the command that the record gives for making the rows again.
    chorus(*shlex.split(run_record()["command"])[1:], "--overwrite", env=goes_on)
    assert OUT.read_bytes() == bytes_with[enabled] and run_record()["resumed_rows"] == 0


def test_a_job_that_moves_to_a_gpu_is_still_the_same_job(llama, bytes_with):
    job = ["generate", "in.jsonl", OUT, "--model", llama, *FLAGS]
    stop_after_rows(job, 2, env=FAST)
    assert "bf16-products" not in chorus(*job, *CUDA, **emulated()).stderr
    assert run_record()["resumed_rows"] == 2 and run_record()["settings"]["bf16_products"]


def test_a_journal_from_before_the_default_changed_goes_on_in_fp32():
    stored = ROOT / "tests/fixtures/journal_v1"
    job = ["generate", stored / "in.jsonl", OUT, "--model", stored.parent / "checkpoint_v1/hf"]
    job += ["--top-n-logprobs", 1, "--temperature", 1, "--ignore-eos", "--return-token-ids"]
    outputs = []
    for env in (FAST, SLOW):
        OUT.unlink(missing_ok=True)
        Path("out.jsonl.journal").write_bytes((stored / "out.jsonl.journal").read_bytes())
        assert "resumed   3 finished rows" in chorus(*job, env=env).stderr
        assert not run_record()["settings"]["bf16_products"]
        outputs.append(OUT.read_bytes())
    assert outputs[0] == outputs[1]
