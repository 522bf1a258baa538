"""The same command goes on where a job stopped, and any other command is refused."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support.cases import SAMPLED, SMALL
from support.cli import chat, chorus, command, generate, read_rows, token_rows, write_rows
from support.emulator import CUDA, emulated
from support.fake_hub import REPO, FakeHub
from support.jobs import (
    JOURNAL,
    errors_in,
    export,
    finished_places,
    has_partial_rows,
    run_record,
    running,
    status,
    stop_after_rows,
    stop_after_steps,
    wait_until,
)
from support.models import copy_model, edit_json, edit_weights, random_model

OUT = Path("out.jsonl")
ROWS = ["One", chat("Two"), {"prompt": "Three", "sampling": {"n": 3}}, "Four", "Five", "Six"]
JOB = ["generate", "in.jsonl", OUT, "--max-new-tokens", 4, *SAMPLED]


def undisturbed(*arguments, **options):
    """The output of a job that is left alone. No file of it stays."""
    chorus(*arguments, **options)
    data = OUT.read_bytes()
    for path in Path().glob("out.jsonl*"):
        path.unlink()
    return data


def files():
    return {path.name: path.read_bytes() for path in Path().glob("out*") if path.suffix != ".lock"}


def assert_refused(*arguments, message, **options):
    before = files()
    (error,) = errors_in(chorus(*arguments, code=2, **options).stderr)
    assert message in error and "--overwrite" in error and files() == before


LONG = [
    {"n": 2, "top_n_logprobs": 2},
    {"repetition_penalty": 1.3, "presence_penalty": 0.5, "frequency_penalty": 0.1},
    {"temperature": 0, "skip_prompt_log_probs": True},
]


@pytest.mark.parametrize(
    ("name", "ranks", "replicas", "layout"),
    [
        ("llama", None, 1, []),
        ("granite_hybrid", 2, 1, ["--pp", 2, "--engine", "static"]),
        ("qwen3_5_moe", 3, 3, []),
        ("deepseek_v3", 2, 2, ["--ep", 2]),
    ],
)
def test_partial_rows_go_on_to_the_same_bytes(tiny, name, ranks, replicas, layout):
    # Rows of uneven length, so that some are finished at the stop and others under way.
    rows = [
        prompt | {"sampling": LONG[i % 3] | {"max_new_tokens": 20 + 2 * i}}
        for i, prompt in enumerate(token_rows([1, 40, 7] * 6, prefix=35))
    ]
    flags = [*SAMPLED, "--ignore-eos", "--top-n-logprobs", 2, "--max-batch-size", 4]
    job = ["generate", write_rows(rows), OUT, "--model", tiny / name, *flags, "--threads", 1]
    expected = undisturbed(*job)
    # In a pipeline a row is in only every other step.
    steps = 130 if "--pp" in layout else 60
    stop = {"stop": signal.SIGUSR1, "ranks": ranks, "replicas": replicas}
    stderr = stop_after_steps(steps, [*job, *layout, "--no-speculate"], **stop)
    assert has_partial_rows() and finished_places()
    assert "stopped   by SIGUSR1" in stderr and not errors_in(stderr)
    assert not OUT.exists() and "partial   " in status(code=75)
    finished = len(finished_places())

    chorus(*job, "--block-size-tokens", 5, "--max-batch-tokens", 17)
    record = run_record()
    assert OUT.read_bytes() == expected and record["resumed_rows"] == finished
    assert record["resumed_tokens"] > 0


def test_partial_rows_on_the_emulated_gpu(tiny):
    gpu = emulated()
    rows = [{"prompt": "One", "sampling": {"max_new_tokens": 2}}, "Two"]
    flags = [*SAMPLED, "--repetition-penalty", 1.3, "--ignore-eos", "--max-new-tokens", 24]
    job = ["generate", write_rows(rows), OUT, "--model", tiny / "granite_hybrid", *flags]
    job += ["--return-log-probs", "--deterministic"]
    expected = undisturbed(*job, *CUDA, **gpu)
    stop_after_steps(5, [*job, *CUDA], **gpu)
    assert has_partial_rows() and finished_places() == [0]
    journal = JOURNAL.read_bytes()
    chorus(*job, *CUDA, **gpu)
    assert OUT.read_bytes() == expected and run_record()["resumed_tokens"] > 0
    OUT.unlink()
    JOURNAL.write_bytes(journal)
    assert "and goes on with device cpu" in chorus(*job).stderr


def test_a_stop_word_that_spans_the_stop(llama):
    rows = ["Two"] * 15
    flags = ["--max-new-tokens", 50, "--ignore-eos", "--max-batch-size", 2, "--no-speculate"]
    word = generate(llama, rows[:1], *flags).responses[0][2:-5]
    job = ["generate", write_rows(rows), OUT, "--model", llama, *flags, f"--stop-words={word}"]
    expected = undisturbed(*job, "--overwrite")

    stop_after_steps(25, job)
    first = export()[0]
    assert first["response_meta"]["finish_reason"] == "interrupted"
    assert word[:4] in first["response"]
    chorus(*job)
    assert OUT.read_bytes() == expected and run_record()["resumed_tokens"] > 0
    assert run_record()["finish_reasons"]["stop"] == 15


def test_changes_are_refused_by_name_and_moves_are_not(llama):
    model = copy_model(llama)
    write_rows(ROWS)
    job = [*JOB, "--model", model]
    expected = undisturbed(*job)
    stop_after_rows(job, 3)
    Path("other.jinja").write_text("{{ messages[0].content }}")
    for flags, message in [
        (["--seed", 4], "--seed was 3 and is now 4"),
        (["--dtype", "fp32"], '--dtype was "bf16" and is now "fp32"'),
        (["--max-new-tokens", 5, "--trim"], "was 4 and is now 5; --trim was false"),
        (["--min-p", 0.1], "--min-p was not set and is now 0.1"),
        (["--max-seq-length", 100], "--max-seq-length was 2048"),
        (["--attention-backend", "unfused"], "--attention-backend"),
        (["--chat-template", "other.jinja"], "the chat template changed"),
        (["--config-overrides", '{"rms_norm_eps": 0.1}'], "the model config changed"),
        (["--prompt", "Zero"], "has none of the finished rows at its place"),
    ]:
        assert_refused(*job, *flags, message=message)

    def change_one_value(tensors):
        tensors["model.layers.1.mlp.up_proj.weight"][17, 5] += 1

    edit_weights(model, change_one_value)
    assert_refused(*job, message="the weights changed")
    edit_json(model / "tokenizer.json", normalizer={"type": "Lowercase"})
    assert_refused(*job, message="the tokenizer changed")
    assert "stopped: SIGTERM" in status(code=75)

    text = Path("in.jsonl").read_text().replace("\n", "\r\n\r\n")
    Path("moved.jsonl").write_bytes(text.encode("utf-16"))
    layout = ["--tp", 2, "--engine", "static", "--max-batch-size", 1, "--max-errors", 9]
    done = chorus("generate", "moved.jsonl", *JOB[2:], "--model", llama, *layout, ranks=4)
    assert OUT.read_bytes() == expected and "resumed   5 finished rows" in done.stderr
    record = run_record()
    assert (record["rows"], record["resumed_rows"], record["input_rows"]) == (8, 5, 6)
    assert sum(record["layout"]["rows_by_replica"]) == 3
    assert record["prompt_tokens"] == sum(
        r["response_meta"]["prompt_tokens"] for r in read_rows(OUT)
    )
    assert sorted(files()) == ["out.jsonl", "out.jsonl.run.json"]


def test_weights_hash_alike_on_threads_and_on_ranks(llama):
    sizes = dict(SMALL, hidden_size=32, num_hidden_layers=60)  # enough tensors for two threads
    model = random_model("deep", llama, "llama", **sizes)
    write_rows(ROWS)
    stop_after_rows([*JOB, "--model", model], 1)
    chorus(*JOB, "--model", copy_model(model), ranks=3)
    assert run_record()["resumed_rows"] == 1


def test_the_row_that_failed_the_job_is_mended(llama):
    rows = token_rows([5, 5, 40, 5])
    job = [*JOB, "--model", llama, "--max-seq-length", 30, "--no-skip-long-prompts"]
    write_rows(rows)
    chorus(*job, "--max-batch-size", 1, code=1)
    assert "failed: in.jsonl line 3" in status(code=1)
    write_rows([*rows[:2], "Short", rows[3]])
    chorus(*job)
    assert run_record()["resumed_rows"] >= 2 and len(read_rows(OUT)) == 4


def test_a_pipe_is_checked_before_anything_runs(llama):
    text = Path(write_rows(ROWS)).read_text()
    expected = undisturbed(*JOB, "--model", llama)
    stop_after_rows([*JOB, "--model", llama], 4)
    job = ["generate", "-", *JOB[2:], "--model", llama]
    assert_refused(*job, stdin="1\n2\n3\n4\n", message="has none of the finished rows")
    assert_refused(*job, stdin=text.splitlines()[0], message="ends before 5 finished rows")
    chorus(*job, stdin=text)
    assert OUT.read_bytes() == expected and run_record()["resumed_rows"] == 6
    assert "nothing is left to do" in chorus(*job, stdin=text).stderr
    assert "resumed   8 finished rows" in chorus(*job, stdin=text + "Seven\n").stderr


def test_a_finished_job_does_nothing_and_repeats_its_code(llama):
    write_rows([*ROWS, {"prompt": ""}])
    job = [*JOB, "--model", llama]
    chorus(*job, code=3)
    before, written = files(), OUT.stat().st_mtime_ns
    for ranks in (None, 2):
        assert "loaded" not in chorus(*job, code=3, ranks=ranks).stderr
    assert files() == before and OUT.stat().st_mtime_ns == written
    assert "9 of 9" in status(code=3)
    chorus(*job, "--max-errors", 1)
    status(code=0)
    assert_refused(*job, "--seed", 9, message="out.jsonl exists, and is from another job: --seed")
    OUT.write_bytes(before["out.jsonl"].replace(b"One", b"Uno"))
    assert_refused(*job, message="has changed since")
    OUT.unlink()
    chorus(*job, code=3)
    assert OUT.read_bytes() == before["out.jsonl"]


@pytest.mark.parametrize("finished", [True, False])
def test_retry_errors(llama, finished):
    rows = [r | {"response_meta2": '"response_meta":{'} for r in token_rows([5, 200, 6, 150, 7])]
    write_rows([*rows, {"prompt": ""}, "Last"])
    job = [*JOB, "--model", llama, "--n", 2, "--max-errors", 2, "--top-n-logprobs", 1]
    expected = undisturbed(*job)
    small_steps = ["--no-enable-chunked-prefill", "--max-batch-tokens", 100]
    if finished:
        chorus(*job, *small_steps, code=3)
        chorus(*job, code=3)
    else:
        stop_after_rows([*job, *small_steps], 5, output_rows=10)
        # Error rows keep the name that the input had at the first start.
        expected = expected.replace(b"in.jsonl line", b"standard input line")
    chorus(*job, "--retry-errors")
    record = run_record()
    assert OUT.read_bytes() == expected and not JOURNAL.exists()
    assert (record["rows"], record["resumed_rows"]) == (14, 8 if finished else 6)
    assert record["finish_reasons"]["error"] == 2


def test_only_overwrite_gives_up_a_file(llama):
    write_rows(ROWS)
    job = [*JOB, "--model", llama]
    expected = undisturbed(*job)
    OUT.write_text("old")
    stop_after_rows([*job, "--overwrite"], 2)
    assert OUT.read_text() == "old"
    OUT.write_text("someone else's")
    assert_refused(*job, message="didn't write it")
    OUT.write_text("old")
    chorus(*job)
    assert OUT.read_bytes() == expected and run_record()["resumed_rows"] == 2

    OUT.unlink()
    for name, message in [(JOURNAL, "is not a journal"), ("out.jsonl.partial", "finished rows")]:
        Path(name).write_text("the notes of someone else")
        assert_refused(*job, message=message)
        Path(name).unlink()


def test_a_file_that_appears_while_the_job_runs_is_kept(llama):
    job = ["generate", "-", *JOB[2:], "--model", llama]
    with running(*job) as first:
        first.stdin.write("One\n")
        first.stdin.flush()
        wait_until(first, finished_places)
        OUT.write_text("someone else's")
        stderr = first.communicate(timeout=60)[1]
    assert (
        first.returncode == 1 and "move it away" in stderr and OUT.read_text() == "someone else's"
    )
    OUT.unlink()
    chorus(*job, stdin="One\n")
    assert run_record()["resumed_rows"] == len(read_rows(OUT)) == 1


def test_hub_commits_are_pinned(llama):
    hub = FakeHub()
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(Path("hf").resolve()), "HF_HUB_OFFLINE": "0"}
    env["HF_HUB_CACHE"] = env["HF_HOME"] + "/hub"
    model = copy_model(llama)

    def publish():
        return hub.publish({path.name: path.read_bytes() for path in model.iterdir()})

    try:
        first = publish()
        write_rows(ROWS)
        job = [*JOB, "--model", REPO, "--tokenizer", REPO]
        expected = undisturbed(*job, env=env)
        stop_after_rows(job, 2, env=env)
        edit_weights(model, lambda tensors: tensors["model.norm.weight"].mul_(2))
        edit_json(model / "tokenizer.json", normalizer={"type": "Lowercase"})
        second = publish()
        shutil.rmtree("hf")
        assert_refused(*job, "--revision", second, env=env, message="the weights changed")
        chorus(*job, env=env, ranks=2)
        assert OUT.read_bytes() == expected and run_record()["model_commit"] == first
        assert_refused(*job, env=env, message=f"the job began on {first}")
        assert "nothing is left to do" in chorus(*job, "--revision", first, env=env).stderr
    finally:
        hub.close()


def test_the_megatron_iteration_is_pinned(llama):
    model = copy_model(llama)
    edit_weights(model, lambda tensors: tensors["model.norm.weight"].mul_(2))
    chorus("convert", "--model", llama, "--output", "saved")
    chorus("convert", "--model", model, "--output", "later")
    write_rows(ROWS)
    job = [*JOB, "--megatron-model-path", "saved"]
    expected = undisturbed(*job)
    stop_after_rows(job, 2)
    Path("later/iter_0000000").rename("saved/iter_0000100")
    Path("saved/latest_checkpointed_iteration.txt").write_text("100")
    assert_refused(
        *job, "--iteration", 100, message="the weights changed; the job began on iter_0000000"
    )
    chorus(*job, "--pp", 2, ranks=2)
    assert OUT.read_bytes() == expected and run_record()["resumed_rows"] == 2
    assert_refused(*job, message="the weights changed")
    assert "nothing is left to do" in chorus(*job, "--iteration", 0).stderr


def test_the_date_in_a_template_is_pinned(llama):
    Path("dated.jinja").write_text("{{ strftime_now('%d %b %Y %H:%M') }} {{ messages[0].content }}")
    write_rows([chat("Hi")] * 3)
    job = [*JOB, "--model", llama, "--chat-template", "dated.jinja", "--return-token-ids"]
    then = {"SOURCE_DATE_EPOCH": "1000000000"}
    expected = undisturbed(*job, env=then)
    stop_after_rows(job, 1, env=then)
    chorus(*job, ranks=2)
    assert OUT.read_bytes() == expected


def test_other_arithmetic_goes_on_with_a_notice(llama):
    write_rows(ROWS)
    stop_after_rows([*JOB, "--model", llama], 2)
    done = chorus(*JOB, "--model", llama, "--no-deterministic")
    assert "last ran with --deterministic and goes on with --no-deterministic" in done.stderr
    assert run_record()["resumed_rows"] == 2


def test_error_rows_keep_the_first_name_of_the_input(llama):
    write_rows([*ROWS, '{"broken', "Last"])
    job = [*JOB, "--model", llama]
    expected = undisturbed(*job, code=3)
    chorus(*job, code=3)
    chorus("generate", Path("in.jsonl").resolve(), *job[2:], "--retry-errors", code=3)
    assert OUT.read_bytes() == expected and run_record()["resumed_rows"] == 9


def test_overwrite_says_what_it_drops(llama):
    write_rows(ROWS)
    job = [*JOB, "--model", llama]
    stop_after_rows(job, 2)
    assert "leave out any --overwrite" in status(code=75)
    assert "--overwrite drops the 2 finished rows" in chorus(*job, "--overwrite").stderr


def test_a_failed_overwrite_does_not_hide_the_earlier_output(llama):
    done = generate(llama, ROWS, *SAMPLED)
    broken = copy_model(llama, "broken")
    (broken / "model.safetensors").write_bytes(b"")
    chorus(*JOB, "--model", broken, "--overwrite", code=1)
    assert "still has the 8 rows of a finished job" in status(code=1)
    chorus("status", OUT, "--export", "copy.jsonl", code=1)
    assert Path("copy.jsonl").read_bytes() == done.data


def test_a_finished_job_in_a_read_only_folder(llama):
    write_rows(ROWS)
    job = [*JOB, "--model", llama]
    chorus(*job)
    Path().chmod(0o555)
    obey_modes = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    done = subprocess.run([*obey_modes, *command(*job)], capture_output=True, text=True)
    Path().chmod(0o755)
    assert done.returncode == 0 and "nothing is left to do" in done.stderr, done.stderr


def test_ctrl_c_also_ends_the_writer_of_the_pipe_and_the_reader_of_the_log(llama):
    write_rows([{"prompt": "One"}, {"prompt": "Two"}])
    job = [*JOB, "--model", llama]
    expected = undisturbed(*job)
    with running("generate", "-", *job[2:]) as first:
        first.stdin.write('{"prompt": "One"}\n{"prompt": "T')
        first.stdin.flush()
        wait_until(first, finished_places)
        first.stderr.close()
        first.send_signal(signal.SIGINT)
        first.stdin.close()
        assert first.wait(timeout=60) == 75
    assert "stopped: SIGINT" in status(code=75) and finished_places() == [0]
    chorus(*job)
    assert OUT.read_bytes() == expected
