"""Batch files of OpenAI's API, with that package's own types as the judge of the output."""

import json
from pathlib import Path

from openai.types import Completion, ErrorObject
from openai.types.chat import ChatCompletion
from support.cli import chat, chorus, generate, read_rows, write_rows
from support.jobs import export, stop_after_rows

CHAT, PLAIN = "/v1/chat/completions", "/v1/completions"
SETTINGS = {"max_tokens": 5, "temperature": 0.9, "seed": 3, "n": 3}


def request(url, **body):
    return {"custom_id": f"id-{len(str(body))}", "method": "POST", "url": url, "body": body}


def run(llama, *flags, **options):
    chorus("generate", "in.jsonl", "out.jsonl", "--model", llama, "--overwrite", *flags, **options)
    return read_rows("out.jsonl")


def test_responses_are_those_of_ordinary_rows(llama):
    rows = [row | {"sampling": SETTINGS} for row in (chat("Hi"), {"prompt": "Once"})]
    plain = generate(llama, rows, "--top-n-logprobs", 2, "--add-special-tokens")
    requests = [
        request(CHAT, **chat("Hi"), **SETTINGS, model="gpt", logprobs=True, top_logprobs=2),
        request(PLAIN, prompt=["Once"], **SETTINGS, logprobs=2, stream=False, user="u"),
        request(PLAIN, prompt=[5, 6], ignore_eos=True),
    ]
    write_rows(requests)
    out = run(llama)
    assert [row["custom_id"] for row in out] == [row["custom_id"] for row in requests]
    assert all(row["error"] is None and row["response"]["status_code"] == 200 for row in out)
    kinds = [ChatCompletion, Completion, Completion]
    chatted, completed, short = (
        kind.model_validate(row["response"]["body"]) for kind, row in zip(kinds, out, strict=True)
    )
    texts = [c.message.content for c in chatted.choices] + [c.text for c in completed.choices]
    assert texts == plain.responses and [c.index for c in chatted.choices] == [0, 1, 2]
    logprobs = [[token.logprob for token in c.logprobs.content] for c in chatted.choices]
    logprobs += [c.logprobs.token_logprobs for c in completed.choices]
    assert logprobs == plain.meta("logprobs")
    assert len(chatted.choices[0].logprobs.content[0].top_logprobs) == 2
    assert chatted.usage.prompt_tokens == plain.meta("prompt_tokens")[0]
    assert chatted.usage.completion_tokens == sum(plain.meta("generated_tokens")[:3])
    assert short.usage.total_tokens == 18 and short.choices[0].finish_reason == "length"
    assert short.choices[0].logprobs is None and short.model == "llama"

    data = Path("out.jsonl").read_text()
    assert run(llama, "--pp", 2, ranks=4) == out
    assert (
        chorus("generate", "-", "-", "--model", llama, stdin=Path("in.jsonl").read_text()).stdout
        == data
    )
    assert "is a .jsonl" in chorus("generate", "in.jsonl", "o.csv", "--model", llama, code=2).stderr


def test_what_cannot_be_honoured_is_an_error_row(llama):
    hello = chat("Hi") | {"max_tokens": 2}
    bad = {
        "body.logit_bias": request(CHAT, **hello, logit_bias={"5": 101}, n=2),
        "body.response_format": request(CHAT, **hello, response_format={"type": "yaml"}),
        "has no tools": request(CHAT, **hello, tool_choice="required"),
        "body.stream": request(CHAT, **hello, stream=True),
        "body.temperature": request(CHAT, **hello, temperature=-1),
        "body.echo": request(PLAIN, prompt="a", echo=True),
        "several prompts": request(PLAIN, prompt=["a", "b"]),
        "body.messages is missing": request(CHAT, prompt="a"),
        "/v1/embeddings": request("/v1/embeddings", input="a"),
        "expected POST": request(CHAT, **hello) | {"method": "GET"},
        "needs a string as custom_id": {"prompt": "a"},
        "not valid JSON": '{"custom_id": "cut',
        "no room": request(PLAIN, prompt=[5] * 100),
    }
    write_rows([request(CHAT, **hello, response_format={"type": "text"}), *bad.values()])
    good, *out = run(llama, "--max-seq-length", 64, code=3)
    assert good["error"] is None
    for line, (cause, row) in enumerate(zip(bad, out, strict=True), start=2):
        error = ErrorObject.model_validate(row["response"]["body"]["error"])
        assert cause in error.message and f"line {line}:" in error.message
        assert row["response"]["status_code"] == 400 and row["error"]["message"] == error.message


def test_a_batch_is_resumed_exported_and_retried(llama):
    lengths = [4, 100, 4]
    write_rows([request(PLAIN, prompt="a", n=2, max_tokens=n, ignore_eos=True) for n in lengths])
    expected = run(llama)
    job = ["generate", "in.jsonl", "out.jsonl", "--model", llama]
    stop_after_rows([*job, "--overwrite"], 1, output_rows=2)
    assert export() == expected[:1]
    chorus(*job, "--kv-cache-buffer-size-gb", 64 * 1280 / 2**30, code=3)
    assert [row["error"] is None for row in read_rows("out.jsonl")] == [True, False, True]
    chorus(*job, "--retry-errors")
    assert read_rows("out.jsonl") == expected
    assert json.loads(Path("out.jsonl.run.json").read_text())["resumed_rows"] == 4
