"""A row that is unchanged at its place keeps its result, and nothing finished is lost."""

import json
import shutil
import stat
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.cases import SAMPLED
from support.cli import chat, chorus, read_rows, write_rows
from support.jobs import JOURNAL, LOCK, errors_in, held, status, stop_after_rows, stop_after_steps
from support.machine import ROOT
from support.models import copy_model, edit_json

ROWS = [{"id": i, "prompt": f"Row {i}", "x": [0.5, 1][i % 2]} for i in range(6)]
ROWS[1] |= {"sampling": {"n": 2}}
FLAGS = ["--max-new-tokens", 4, *SAMPLED, "--return-log-probs", "--threads", 1]


def content(output):
    path = Path(output)
    return [p.read_bytes() for p in (sorted(path.rglob("*.parquet")) if path.is_dir() else [path])]


def finish(llama, output, *flags, name="generate", source="in.jsonl", **options):
    """Runs the job on, checks it against a fresh one, and gives how many rows it kept."""
    flags = ["--model", llama, *(FLAGS if name == "generate" else []), *flags]
    chorus(name, source, output, *flags, **options)
    chorus(name, source, "fresh-" + output, *flags, "--overwrite", **options)
    assert content(output) == content("fresh-" + output)
    return json.loads(Path(output.rstrip("/") + ".run.json").read_text())["resumed_rows"]


@pytest.mark.parametrize("output", ["out.jsonl", "out.jsonl.gz", "out.parquet", "out.csv", "out/"])
def test_a_pilot_is_extended_edited_and_mended(llama, output):
    write_rows(ROWS)
    assert finish(llama, output, "--max-samples", 3) == 0
    assert finish(llama, output) == 4
    write_rows([*ROWS, '{"prompt": "cut', {"prompt": "- Last"}])
    assert finish(llama, output, code=3) == 7
    edited = [ROWS[0] | {"sampling": {"n": 3}}, *ROWS[1:], {"prompt": "cut"}, {"prompt": "- Last"}]
    # As a script would save it, with other spaces.
    write_rows(json.dumps(row, separators=",:") for row in edited)
    assert finish(llama, output, "--retry-errors") == 7
    (replaced,) = read_rows(output.rstrip("/") + ".replaced")
    assert replaced["prompt"] == "Row 0" and replaced["response_meta"]["generated_tokens"] > 0


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet", "out.csv"])
def test_the_last_digit_of_a_long_integer_is_part_of_its_row(llama, output):
    flags = ["--prompt-template", "{{ n }}", "--no-chat"]
    write_rows({"n": 10**29 + i} for i in (1, 2))
    assert finish(llama, output, *flags) == 0
    write_rows({"n": 10**29 + i} for i in (3, 2))
    assert finish(llama, output, *flags) == 1


@pytest.mark.parametrize("output", ["out.parquet", "out.tsv"])
def test_scores_of_a_table(llama, output):
    for texts, kept in [(["a b", "", "c d"], 0), (["a b", "e", "c d", "f"], 2)]:
        pq.write_table(pa.table({"text": texts, "raw": [b"\xff"] * len(texts)}), "in.parquet")
        flags = ["--per-token", "--max-errors", 1]
        assert finish(llama, output, *flags, name="score", source="in.parquet") == kept


def test_a_batch(llama):
    def batch(*prompts):
        request = {"custom_id": "a", "method": "POST", "url": "/v1/completions"}
        write_rows(request | {"body": {"prompt": prompt, "n": 2}} for prompt in prompts)

    for prompts, kept in [(["a", "", "c"], 0), (["a", "", "c", "d"], 6), (["x", "b", "c", "d"], 4)]:
        batch(*prompts)
        assert finish(llama, "out.jsonl", "--max-errors", 2) == kept


def test_an_unfinished_job_on_a_file_and_on_a_pipe(llama):
    job = ["generate", write_rows(ROWS), "out.jsonl", "--model", llama, *FLAGS]
    stop_after_rows(job, 4)
    journal = JOURNAL.read_bytes()
    text = Path(write_rows([ROWS[0], chat("New"), *ROWS[2:5], chat("Unread")])).read_text()
    for source in ("in.jsonl", "-"):
        JOURNAL.write_bytes(journal)
        assert finish(llama, "out.jsonl", source=source, stdin=text) == 3
        Path("out.jsonl").unlink()
    assert len(read_rows("out.jsonl.replaced")) == 4


def test_unfinished_rows_keep_their_tokens_when_rows_are_appended(llama):
    long = ["--max-new-tokens", 40, "--ignore-eos"]
    stop_after_steps(
        20, ["generate", write_rows(ROWS), "out.jsonl", "--model", llama, *FLAGS, *long]
    )
    state = json.loads(chorus("status", "out.jsonl", "--json", code=75).stdout)
    assert (state["state"], state["rows"], state["total_rows"]) == ("stopped", 0, 7)
    assert state["generated_tokens"] >= 7 * 19 and 0.45 < state["progress"] < 0.6
    assert f"0 of 7 ({int(100 * state['progress'])}%)" in status(code=75)
    write_rows([*ROWS, "More"])
    finish(llama, "out.jsonl", *long)
    assert json.loads(Path("out.jsonl.run.json").read_text())["resumed_tokens"] >= 7 * 19


@pytest.mark.parametrize("kept_version", ["edited", "first"])
def test_an_unread_row_is_edited_during_the_run(llama, kept_version):
    rows = [{"prompt": "a", "filler": "x" * 1000}] * 1500
    flags = ["--max-new-tokens", 1, "--max-batch-size", 8]
    job = ["generate", write_rows(rows), "out.jsonl", "--model", llama, *FLAGS, *flags]
    with held(1, *job) as (run, hold):
        with open("in.jsonl", "r+") as file:
            file.seek(file.read().rindex('"a"'))
            file.write('"b"')
        hold.disarm()
        hold.release()
        assert run.wait(timeout=120) == 0
    assert read_rows("out.jsonl")[-1]["prompt"] == "b"
    if kept_version == "first":
        write_rows(rows)
    assert finish(llama, "out.jsonl", *flags) == (1499 if kept_version == "first" else 0)


@pytest.mark.parametrize("output", ["out.csv", "out.tsv"])
def test_csv_is_read_back_whatever_its_names(llama, output):
    rows = [{"prompt": " a", "Name, first": " b", "note ": i} for i in range(30)]
    write_rows(rows)
    finish(llama, output)
    write_rows([*rows[:-1], "Edited"])
    assert finish(llama, output) == 29


def test_the_order_of_options_is_part_of_a_row(llama):
    Path("q.json").write_text('{"q": {"type": "noul", "instructions": "?"}}')
    for options in ("ab", "ba"):
        question = {"type": "choice", "instructions": "?", "criteria": dict.fromkeys(options, "x")}
        write_rows([{"state": "s", "questions": {"q": question}}, {"state": "t"}])
        kept = finish(llama, "out.parquet", "--questions", "q.json", name="decide")
    assert kept == 1


def test_a_deleted_row_moves_those_after_it(llama):
    write_rows([*ROWS[:3], '{"cut', *ROWS[3:]])
    finish(llama, "out.jsonl", code=3)
    moved = read_rows("out.jsonl")[-3:]
    write_rows(ROWS)
    assert finish(llama, "out.jsonl") == 4
    assert read_rows("out.jsonl.replaced") == moved


def test_a_row_that_became_unreadable_keeps_its_result(llama):
    job = ["generate", write_rows([*ROWS, {"prompt": "x"}]), "out.jsonl", "--model", llama, *FLAGS]
    chorus(*job)
    before = content("out.jsonl")
    Path("in.jsonl").write_bytes(Path("in.jsonl").read_bytes().replace(b"Row 3", b"\xe9"))
    (error,) = errors_in(chorus(*job, code=2).stderr)
    assert "line 4" in error and "--encoding" in error and content("out.jsonl") == before


def test_a_users_additions_to_the_card_stay(llama):
    write_rows(ROWS)
    finish(llama, "out/", "--max-samples", 2)
    card = Path("out/README.md")
    card.write_text(card.read_text().replace("tags:", "license: mit\ntags:") + "\nMy notes.\n")
    finish(llama, "out/")
    text = card.read_text()
    assert "license: mit" in text and text.endswith("My notes.\n") and "--max-samples" not in text
    assert text.count("The digest of") == 1


def test_another_input_is_refused(llama):
    write_rows(ROWS)
    finish(llama, "out.jsonl")
    before = content("out.jsonl")
    job = ["generate", "in.jsonl", "out.jsonl", "--model", llama, *FLAGS]
    for rows, message in [
        (ROWS[:4], "ends before 2 finished rows"),
        (["New", *ROWS], "has none of"),
    ]:
        write_rows(rows)
        (error,) = errors_in(chorus(*job, code=2).stderr)
        assert message in error and "--overwrite" in error
    assert content("out.jsonl") == before
    assert sorted(path.name for path in Path().glob("out*")) == ["out.jsonl", "out.jsonl.run.json"]


def test_the_journal_is_deleted_during_the_run(llama):
    flags = ["--max-batch-size", 1]
    job = ["generate", write_rows(ROWS), "out.jsonl", "--model", llama, *FLAGS, *flags]
    with held(10, *job) as (run, hold):
        JOURNAL.unlink()
        LOCK.unlink()
        hold.disarm()
        hold.release()
        assert run.wait(timeout=120) == 0, run.stderr.read()
    finish(llama, "out.jsonl", *flags)


@pytest.mark.parametrize("output", ["out.jsonl", "out.jsonl.zst", "out.parquet", "out.csv"])
def test_a_replaced_file_keeps_its_mode(llama, output):
    write_rows(["Hi"])
    for name in ("generate", "tokenize"):
        Path(output).write_text("old")
        Path(output).chmod(0o600)
        chorus(name, "in.jsonl", output, "--model", llama, "--overwrite")
        assert stat.S_IMODE(Path(output).stat().st_mode) == 0o600


def test_overwrite_spares_every_input(llama):
    model = copy_model(llama)
    Path("in").mkdir()
    for name in ("in/a.jsonl", "in/b.jsonl"):
        write_rows([{"prompt": "Hi", "state": "Hi"}], name)
    Path("q.json").write_text('{"q": {"type": "noul", "instructions": "Yes?"}}')
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for arguments in [
        ["generate", "in", "in/b.jsonl"],
        ["tokenize", "in/*.jsonl", "in/b.jsonl"],
        ["decide", "in", "q.json", "--questions", "q.json"],
        ["generate", "in", model / "config.json"],
        ["generate", "in", "out.jsonl", "--trace", model / "tokenizer.json"],
    ]:
        chorus(*arguments, "--model", model, "--overwrite", code=2)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
    Path("out.csv.draft").write_text("mine")
    assert "in the way" in chorus("generate", "in", "out.csv", "--model", model, code=2).stderr


def test_rows_name_no_local_path_and_the_banner_runs_no_escape(llama):
    model = copy_model(llama).resolve()
    (model / "chat_template.jinja").write_text("{{ raise_exception('No') }}")
    source = Path(write_rows([{"prompt": "\x1b]0;pwn\x07\x9b2J\n"}, chat("Hi")])).resolve()
    chorus("generate", source, "out.jsonl", "--model", model, code=3)
    error = read_rows("out.jsonl")[1]["response_meta"]["error"]
    assert error.startswith("in.jsonl line 2: chat_template.jinja") and "/" not in error
    banner = chorus("generate", source, "--model", model, code=3).stdout
    assert "Prompt: \\u001b]0;pwn\\u0007\\u009b2J\n" in banner and "\x1b" not in banner


def test_a_job_of_the_first_release_goes_on_as_it_began():
    stored = ROOT / "tests/fixtures/journal_v1_defaults"
    shutil.copytree(stored, ".", dirs_exist_ok=True)
    model = copy_model(ROOT / "tests/fixtures/checkpoint_v1/hf")
    shutil.copy(stored / "tokenizer.json", model)
    shutil.copy(stored / "chat_template.jinja", model)
    edit_json(model / "generation_config.json", repetition_penalty=9, suppress_tokens=[3])
    flags = ["--model", model, "--max-new-tokens", 6, "--return-token-ids", "--dtype", "fp32"]
    stderr = chorus("generate", "in.jsonl", "out.jsonl", *flags).stderr
    assert "resumed   2 finished rows" in stderr and "keeps --no-add-special-tokens" in stderr
    assert content("out.jsonl") == content("whole.jsonl")

    # What that release finished is known as done, and can be extended.
    assert "nothing is left to do" in chorus("generate", "in.jsonl", "whole.jsonl", *flags).stderr
    Path("in.jsonl").write_text(Path("in.jsonl").read_text() + '{"prompt": "ab"}\n')
    chorus("generate", "in.jsonl", "whole.jsonl", *flags)
    chorus("generate", "in.jsonl", "new.jsonl", *flags)
    *old, last = read_rows("whole.jsonl")
    assert old == read_rows("out.jsonl") != read_rows("new.jsonl")[:-1]
    with_bos = read_rows("new.jsonl")[-1]["response_meta"]["prompt_token_ids"]
    assert with_bos == [1, *last["response_meta"]["prompt_token_ids"]]
