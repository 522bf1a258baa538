"""Rows come out in place and unchanged, and a bad one spoils only itself."""

import json
from pathlib import Path

import datasets
import pytest
from support.cli import DETAILS, chat, chorus, generate, read_rows, token_rows, write_rows
from support.models import copy_model, edit_weights

GOOD = {"prompt": "Hello"}
BAD_ROWS = [
    ({"prompt": ""}, "empty"),
    ({"prompt_token_ids": []}, "empty"),
    ({"question": "Why?"}, "its columns are question"),
    ({"prompt": 7}, "prompt is 7"),
    ({"messages": "Hi"}, "list of messages"),
    ({"messages": []}, "list of messages"),
    ({"messages": [{"who": "human", "value": "Hi"}]}, "message 1"),
    ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "not text"),
    (chat("Hi", "Hello"), "--continue-final-message"),
    (chat("Hi") | {"tools": "none"}, "tools"),
    ({"prompt_token_ids": [1, 521]}, "521 is outside the vocabulary"),
    ({"prompt_token_ids": [-1]}, "-1 is outside the vocabulary"),
    ({"prompt_token_ids": [2**32 + 5]}, "outside the vocabulary"),
    ({"prompt_token_ids": [1.5]}, "whole numbers"),
    (GOOD | {"sampling": {"temprature": 1}}, '"temprature"; did you mean temperature?'),
    (GOOD | {"sampling": {"top_p": 2}}, "sampling.top_p is 2"),
    (GOOD | {"sampling": {"max_new_tokens": "8"}}, "sampling.max_new_tokens"),
    (GOOD | {"sampling": {"termination_id": 521}}, "termination_id 521"),
    (GOOD | {"sampling": {"top_n_logprobs": 3}}, "--top-n-logprobs 3"),
    (GOOD | {"sampling": 1}, "expected an object"),
    ('{"prompt": "cut off', "not valid JSON"),
    ('{"prompt": ' + "[" * 100_000, "nested"),
]


def test_each_bad_row_is_an_error_between_rows_that_finish(llama):
    flags = [*DETAILS, "--top-n-logprobs", 2, "--max-new-tokens", 4]
    alone = generate(llama, [GOOD], *flags).rows[0]
    rows = [GOOD] + [row for bad, _ in BAD_ROWS for row in (bad, GOOD)]
    job = generate(llama, rows, *flags, code=3)
    assert job.meta("index") == list(range(len(rows)))
    assert job.responses[::2] == [alone["response"]] * (len(BAD_ROWS) + 1)
    for at, (_, cause) in enumerate(BAD_ROWS):
        meta = job.rows[2 * at + 1]["response_meta"]
        assert meta["finish_reason"] == "error"
        assert meta["error"].startswith(f"in.jsonl line {2 * at + 2}: ") and cause in meta["error"]
        assert {k: type(v) for k, v in meta.items()} == {
            k: type(v) for k, v in alone["response_meta"].items()
        }
    assert f"{len(BAD_ROWS)} error" in job.stderr
    generate(llama, rows, *flags, "--max-errors", len(BAD_ROWS))


def test_no_good_row_fails_the_job(llama):
    assert "no row succeeded" in generate(llama, [{"prompt": ""}], code=1).stderr


def test_long_prompts(llama):
    rows, limit = token_rows([5, 32, 29, 5]), ["--max-seq-length", 32, "--ignore-eos"]
    job = generate(llama, rows, *limit, "--max-new-tokens", 8)
    assert job.meta("finish_reason") == ["length", "skipped", "length", "length"]
    assert job.meta("generated_tokens") == [8, 0, 3, 8]
    assert "32 tokens" in job.meta("error")[1]

    strict = [*limit, "--no-skip-long-prompts"]
    assert generate(llama, rows[2:], *strict).meta("generated_tokens") == [3, 27]
    for failing, flags in [(rows, []), (rows[::2], ["--max-new-tokens", 8])]:
        arguments = [write_rows(failing), "new.jsonl", "--model", llama, "--overwrite"]
        done = chorus("generate", *arguments, *strict, *flags, code=1)
        assert "in.jsonl line 2" in done.stderr and "new.jsonl.partial" in done.stderr
        assert not Path("new.jsonl").exists()
        assert [row["response_meta"]["index"] for row in read_rows("new.jsonl.partial")] == [0]
    # The journal lets the job go on past the row that ended it.
    chorus("generate", *arguments[:-1], *limit, "--max-new-tokens", 8)
    assert read_rows("new.jsonl")[0] == job.rows[0] and not Path("new.jsonl.partial").exists()


def test_rows_that_outgrow_the_cache(llama):
    flags = ["--ignore-eos", "--return-token-ids", "--max-new-tokens", 20]
    rows = token_rows([5, 200, 60, 5])
    roomy = generate(llama, rows, *flags).meta("generated_token_ids")
    token_bytes = 5 * 2 * 2 * 64 * 2
    job = generate(
        llama, rows, *flags, "--kv-cache-buffer-size-gb", 64 * token_bytes / 2**30, code=3
    )
    assert job.meta("finish_reason") == ["length", "error", "error", "length"]
    assert all("--kv-cache-buffer-size-gb" in error for error in job.meta("error")[1:3])
    assert job.meta("generated_token_ids") == [roomy[0], [], roomy[2][:5], roomy[3]]


def test_non_finite_logits_spoil_only_their_row(tiny):
    model = copy_model(tiny / "mistral")
    edit_weights(model, lambda tensors: tensors["model.embed_tokens.weight"][1].fill_(float("nan")))
    start = list(range(100, 132))
    rows = [{"prompt_token_ids": start + end} for end in ([1, 9], [8, 9], [7])]
    job = generate(model, rows, "--max-new-tokens", 5, code=3)
    assert job.meta("finish_reason") == ["error", "length", "length"]
    assert "not finite" in job.meta("error")[0]
    assert job.responses[1:] == generate(model, rows[1:], "--max-new-tokens", 5).responses


def test_input_columns_keep_their_bytes(llama):
    line = '{"id": 123456789012345678901234567890, "x": 1.10, "nan": NaN, "prompt": "\\u00e9 é"}'
    assert generate(llama, [line]).data.startswith(line[:-1].encode() + b',"response":')


def test_the_prompt_is_the_first_column_that_is_not_null(llama):
    rows = [
        {"input": "a", "prompt": "bb bb", "text": None},
        {"prompt": "a", "text": "bb bb", "messages": None, "sampling": None},
        {"text": "a", "prompt_token_ids": [5, 6], "sampling": {"top_k": None, "max_tokens": 2.0}},
        {"input": chat("Hi")["messages"], "sampling": {"max_new_tokens": 1}},
        chat("Hi") | {"sampling": {"max_new_tokens": 1}},
        "bb bb",
    ]
    job = generate(llama, rows, "--return-token-ids", "--ignore-eos")
    ids = job.meta("prompt_token_ids")
    assert ids[0] == ids[1] == ids[5] and ids[2] == [5, 6] and ids[3] == ids[4]
    assert job.meta("generated_tokens") == [30, 30, 2, 1, 1, 30]
    assert job.rows[5]["prompt"] == "bb bb"
    assert "not used: input" in job.stderr


def test_a_clash_with_an_input_column_is_refused(llama):
    taken = GOOD | {"response": "old"}
    done = chorus("generate", write_rows([GOOD, taken]), "o.jsonl", "--model", llama, code=2)
    assert "line 2" in done.stderr and "--output-column" in done.stderr
    assert not list(Path().glob("o.jsonl*"))
    row = generate(llama, [taken], "--output-column", "answer").rows[0]
    assert list(row) == ["prompt", "response", "answer", "answer_meta"]
    late = generate(llama, [GOOD] * 1500 + [taken], "--max-new-tokens", 1, code=3)
    assert "--output-column" in late.meta("error")[-1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_a_file_saved_on_windows_gives_the_same_output(llama, encoding):
    lines = [
        json.dumps({"prompt": "café €" + "😀" * (encoding != "cp1252")}, ensure_ascii=False),
        "plain é",
    ]
    clean = generate(llama, lines).data
    Path("saved.txt").write_bytes("\r\n\r\n".join(lines).encode(encoding))
    unmarked = {"utf-16-be": "utf-16be", "cp1252": "cp1252"}
    flags = ["--encoding", unmarked[encoding]] if encoding in unmarked else []
    chorus("generate", "saved.txt", "saved.jsonl", "--model", llama, *flags)
    assert Path("saved.jsonl").read_bytes() == clean


def test_datasets_reads_an_output_with_errors(llama, tmp_path):
    flags = [*DETAILS, "--top-n-logprobs", 1, "--return-timings", "--max-new-tokens", 2]
    job = generate(llama, [GOOD, {"prompt": ""}, GOOD], *flags, code=3)
    table = datasets.Dataset.from_json("out.jsonl", cache_dir=str(tmp_path))
    assert list(table["response"]) == job.responses
    assert [meta["logprobs"] for meta in table["response_meta"]] == job.meta("logprobs")
