"""What the command prints, writes and exits with, alone and under mpirun."""

import contextlib
import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest
from support import cli
from support.cli import chat, chorus, command, generate, read_rows, token_rows, write_rows
from support.machine import BUILD, ROOT
from support.models import SMOLLM, copy_model, edit_weights


def test_the_readmes_first_command_answers():
    question = "What is the capital of France?"
    done = chorus("generate", "--model", SMOLLM, "--chat", "--prompt", question)
    assert "Paris" in done.stdout.split("Generated:")[1]


def test_megatrons_command_line_prints_its_banner(llama):
    responses = generate(llama, ["One", "Two", "Three"], "--max-new-tokens", 5).responses
    done = chorus(
        *["generate", "--hf_model_path", llama, "--prompt", "One", "--max_new_tokens", 5],
        *["--prompt_file", write_rows(["Two", {"text": "Three"}, "Four"], "in.txt")],
        *["--prompt-file-num-truncate", 3, "--temperature", 1.0, "--top_k", 1, "--top_p", 0.0],
        *["--tp", 1, "--pp", 1, "--ep", 1, "--etp", 1, "--max_seq_length", 4096, "--dtype", "bf16"],
        *["--max_tokens", 64, "--block_size_tokens", 256, "--kv_cache_buffer_size_gb", 20],
        *["--enable-chunked-prefill", "--trust-remote-code", "--attention-backend", "flash"],
        *["--max_batch_size", 2, "--distributed-timeout-minutes", 5, "--use-legacy-generation"],
    )
    body = "".join(
        f"[{i}] Prompt: {prompt}\n[{i}] Generated: {responses[i]}\n"
        for i, prompt in enumerate(["One", "Two", "Three"])
    )
    expected = f"======== GENERATED TEXT OUTPUT ========\n{body}{'=' * 39}\n"
    shown = re.sub(r"\\u00([01][0-9a-f]|7f)", lambda code: chr(int(code[1], 16)), done.stdout)
    assert shown == expected.replace("\r\n", "\n").replace("\r", "\n")
    for notice in ("--max-batch-tokens", "lowered to the model's context of 2048", "--chat"):
        assert notice in done.stderr


def test_default_prompt_and_lengths(llama):
    done = chorus("generate", "--model", llama, "--output", "-", "--ignore-eos")
    assert json.loads(done.stdout)["response_meta"]["generated_tokens"] == 30
    assert "hit the default length limit" in done.stderr
    longer = ["--config-overrides", '{"max_position_embeddings": 8192}', "--ignore-eos"]
    assert generate(llama, [chat("Hi")], *longer).meta("generated_tokens") == [4096]


def test_no_model_names_the_default_and_its_size():
    done = chorus("generate", code=1, env={"HF_HUB_OFFLINE": "1", "HF_HOME": "empty"})
    assert "Qwen/Qwen3-4B-Instruct-2507" in done.stderr and "8 GB" in done.stderr


def test_the_run_record(llama):
    job = generate(llama, token_rows([3, 40, 3, 40], prefix=32), "--hf-token", "hf_secret")
    record = job.record
    assert (record["rows"], record["resumed_rows"], record["cached_prompt_tokens"]) == (4, 0, 32)
    assert record["prompt_tokens"] == sum(job.meta("prompt_tokens")) == 150
    assert record["generated_tokens"] == sum(job.meta("generated_tokens"))
    assert "hf_secret" not in json.dumps(record) + job.stderr
    assert sorted(path.name for path in Path().glob("out*")) == ["out.jsonl", "out.jsonl.run.json"]


def assert_extends(new, old):
    """Every key of an earlier release is still there, with its type."""
    assert type(new) is type(old)
    if isinstance(old, dict):
        for key, value in old.items():
            assert_extends(new[key], value)


def test_version_1_of_the_formats_still_holds(llama):
    folder = ROOT / "tests" / "fixtures" / "v1"
    (old,) = read_rows(folder / "output.jsonl")
    flags = ["--return-token-ids", "--top-n-logprobs", 1, "--return-timings", "--max-new-tokens", 2]
    job = generate(llama, [{"id": old["id"], "prompt": old["prompt"]}], *flags)
    assert_extends(job.rows[0], old)
    record = json.loads((folder / "output.jsonl.run.json").read_text())
    record["job"]["fingerprint"] = {}  # which only chorus reads; test_changed_input.py tries that
    assert_extends(job.record, record)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--max-new-token", 3], "did you mean --max-new-tokens?"),
        (["missing.txt"], "missing.txt"),
        (["in.jsonl", "in.jsonl", "--overwrite"], "both the input and the output"),
        (["in.jsonl", "kept.jsonl"], "--overwrite"),
        (["in.jsonl", "out.xlsx"], ".jsonl"),
        (["in.jsonl", "--split", "test"], "for a dataset folder"),
        (["--stop-words", "END", "in.jsonl"], "swallowed"),
        (["--device", "tpu"], "auto, cpu, cuda"),
        (["--tp", 2], "mpirun -n 2"),
        (["--termination-id", 600], "outside the vocabulary"),
        (["--kv-cache-buffer-size-gb", 1e-9], "--kv-cache-buffer-size-gb"),
        (["--model", "./nowhere/at/all"], "no such folder"),
    ],
)
def test_bad_flags_start_nothing(llama, arguments, message):
    write_rows(["Hi"])
    Path("kept.jsonl").write_text("kept")
    done = chorus("generate", "--model", llama, *arguments, code=2)
    assert message in done.stderr and done.stdout == ""
    assert sorted(path.name for path in Path().iterdir()) == ["in.jsonl", "kept.jsonl"]
    assert Path("kept.jsonl").read_text() == "kept"


def in_shell(setup, *arguments):
    words = ["bash", "-c", f'{setup}; exec "$@"', "-", *command(*arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=60)


def test_a_closed_standard_error_keeps_messages_out_of_the_output(llama):
    assert (
        in_shell("exec 2>&-", "generate", "--model", llama, "--output", "o.jsonl").returncode == 0
    )
    assert len(read_rows("o.jsonl")) == 1


@pytest.mark.skipif(BUILD.name == "sanitizers", reason="ASan maps terabytes of address space")
def test_a_limit_on_address_space(llama):
    limit = "ulimit -s 8192 -v 2000000"
    assert in_shell(limit, "generate", "--model", llama, "--threads", 2).returncode == 0
    done = in_shell(limit, "generate", "--model", llama, "--threads", 1024)
    assert done.returncode == 2 and "lower --threads" in done.stderr


def test_a_job_that_never_starts_leaves_earlier_rows(llama):
    partial = Path("o.jsonl.partial")
    partial.write_text("earlier\n" * 1000)
    arguments = ["generate", "--model", llama, "--output", "o.jsonl", "--overwrite"]
    chorus(*arguments, "--n", 2, code=2)
    assert partial.read_text() == "earlier\n" * 1000
    chorus(*arguments)
    assert len(read_rows("o.jsonl")) == 1


def test_the_opening_shows_each_kind_of_row_and_what_has_no_effect(llama):
    flags = ["--continue-final-message", "--skip-prompt-log-probs", "--max-seq-length", 40]
    overrides = ["--config-overrides", '{"num_hidden_layers": 4, "n_layer": 4}']
    stderr = generate(llama, ["Hi", chat("Hi")], *flags, *overrides).stderr
    assert "plain prompts: greedy, up to 30" in stderr and "chats: greedy, up to 4096" in stderr
    for notice in ("on plain prompts", "without --return-log-probs", "n_layer has"):
        assert notice in stderr


def test_a_full_disk_fails_the_job(llama):
    done = chorus("generate", "--model", llama, "--output", "/dev/full", code=1)
    assert "No space left" in done.stderr


@pytest.mark.parametrize("ranks", [None, 2])
def test_standard_input_is_streamed(llama, ranks):
    words = command("generate", "-", "-", "--model", llama, "--tp", ranks or 1, ranks=ranks)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(words, **pipes, env=os.environ | cli.LOCAL_MPI) as job:
        for prompt in ("first", "second"):
            job.stdin.write(prompt.encode() + b"\n")
            job.stdin.flush()
            assert json.loads(job.stdout.readline())["prompt"] == prompt
    assert job.returncode == 0


def test_a_terminal_gets_a_bar_and_no_escapes_from_rows(llama):
    ours, theirs = pty.openpty()
    rows = ["\x1b[31mred", '{"broken\x1b[31m', *token_rows([5] * 2000)]
    words = command("generate", write_rows(rows), "out.jsonl", "--model", llama)
    shown = b""
    with subprocess.Popen(words, stderr=theirs), contextlib.suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert b"/2002 rows" in shown and b"tokens/s" in shown and b" left" in shown
    assert b"\x1b[31m" not in shown


@pytest.mark.parametrize(
    ("variable", "advice"), [("WORLD_SIZE", "mpirun"), ("SLURM_STEP_NUM_TASKS", "--mpi=pmix")]
)
def test_launchers_that_start_independent_copies(llama, variable, advice):
    assert advice in chorus("generate", "--model", llama, code=2, env={variable: "4"}).stderr


@pytest.mark.parametrize("prefix", ["OMPI_COMM_WORLD", "PMI"])
def test_a_rank_that_cannot_reach_its_launcher_does_not_run_the_job_alone(llama, prefix):
    env = {f"{prefix}_RANK": "0", f"{prefix}_SIZE": "2"}
    done = chorus("generate", "--model", llama, "--prompt", "a", code=2, env=env)
    assert "MPI finds no other rank" in done.stderr


@pytest.mark.parametrize(
    ("ranks", "flags", "message"),
    [
        (3, ["--tp", 2], "a replica takes 2 ranks"),
        (5, ["--tp", 5], "4 attention heads"),
        (2, ["--tq", 2], "--tp?"),
    ],
)
def test_an_impossible_layout_is_reported_once(llama, ranks, flags, message):
    done = chorus("generate", "--model", llama, *flags, ranks=ranks, code=2)
    assert done.stderr.count(message) == 1


def test_ranks_share_errors_and_exit_codes(llama):
    job = generate(llama, ["Hi", {"prompt": ""}], "--tp", 2, ranks=2, code=3)
    assert job.stderr.count("finished") == 1
    model = copy_model(llama)
    edit_weights(model, lambda tensors: tensors.pop("model.norm.weight"))
    done = chorus("generate", "--model", model, "--tp", 2, ranks=2, code=1)
    assert done.stderr.count("model.norm.weight is missing") == 1
