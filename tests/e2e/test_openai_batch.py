"""Batch files of OpenAI's API, with that package's own types as the judge of the output."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from openai.types import Completion, ErrorObject
from openai.types.chat import ChatCompletion
from support.cli import chat, chorus, generate, read_rows, write_rows
from support.jobs import export, stop_after_rows
from support.models import copy_model, load_reference
from support.structured import with_template
from tokenizers import processors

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


def bodies(model, requests, *flags):
    return [row["response"]["body"] for row in generate(model, requests, *flags).rows]


def add_bos(model):
    """Makes the tokenizer start a text with BOS, and returns it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    tokenizer.save_pretrained(model)
    return tokenizer


def reference_logprobs(model, ids):
    """For each of the tokens but the first, the log-probabilities of the whole vocabulary."""
    with torch.no_grad():
        return load_reference(model)(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)


def test_an_echo_scores_the_prompt_as_transformers_does(llama):
    model = copy_model(llama)
    tokenizer = add_bos(model)
    text = "Once upon a time, in Cádiz"
    ids = tokenizer.encode(text)
    echo = {"echo": True, "logprobs": 1, "temperature": 0, "return_token_ids": True}
    full = (ids * 64)[:64]
    requests = [
        request(PLAIN, prompt=text, max_tokens=0, **echo),
        request(PLAIN, prompt=[ids], max_tokens=1, **echo),
        request(PLAIN, prompt=full, max_tokens=0, **echo),
        request(PLAIN, prompt=[5], max_tokens=0, **echo),
        request(PLAIN, prompt=text, max_tokens=3, echo=True, temperature=0),
        request(PLAIN, prompt=text, max_tokens=3, temperature=0),
    ]
    *scored, echoed, plain = bodies(model, requests, "--dtype", "fp32", "--max-seq-length", 64)
    assert echoed["choices"][0]["text"] == text + plain["choices"][0]["text"]
    assert [body["usage"]["completion_tokens"] for body in scored] == [0, 1, 0, 0]
    for body, prompt in zip(scored, [ids, ids, full, [5]], strict=True):
        (choice,) = body["choices"]
        lists, tokens = choice["logprobs"], prompt + choice["token_ids"]
        assert choice["prompt_token_ids"] == prompt and choice["finish_reason"] == "length"
        assert {len(items) for items in lists.values()} == {len(tokens)}
        assert lists["token_logprobs"][0] is None and lists["top_logprobs"][0] is None
        expected = reference_logprobs(llama, tokens)
        own = [row[token].item() for row, token in zip(expected, tokens[1:], strict=True)]
        assert lists["token_logprobs"][1:] == pytest.approx(own, abs=1e-4)
        best = [max(top.values()) for top in lists["top_logprobs"][1:]]
        assert best == pytest.approx(expected.max(-1).values.tolist(), abs=1e-4)

    (choice,) = scored[0]["choices"]
    lists = choice["logprobs"]
    assert choice["text"] == text
    assert lists["tokens"][0] == tokenizer.bos_token and "".join(lists["tokens"][1:]) == text
    spans = tokenizer(text, return_offsets_mapping=True)["offset_mapping"]
    assert lists["text_offset"] == [start for start, _ in spans]


def test_the_prompts_scores_in_vllms_form(llama):
    asked = {"max_tokens": 2, "prompt_logprobs": 3, "return_token_ids": True}
    as_ids = {"logprobs": 1, "return_tokens_as_token_ids": True, "temperature": 0}
    requests = [
        request(CHAT, **chat("Hi"), **asked),
        request(PLAIN, prompt="Once", **asked, **as_ids),
    ]
    chatted, completed = bodies(llama, requests, "--dtype", "fp32")
    (choice,) = completed["choices"]
    assert chatted["choices"][0]["logprobs"] is None
    names = [f"token_id:{id}" for id in choice["token_ids"]]
    assert choice["logprobs"]["tokens"] == names
    assert [list(top) for top in choice["logprobs"]["top_logprobs"]] == [[name] for name in names]
    for holder in (chatted, choice):
        ids, (first, *rest) = holder["prompt_token_ids"], holder["prompt_logprobs"]
        assert first is None
        for id, listed, expected in zip(ids[1:], rest, reference_logprobs(llama, ids), strict=True):
            ranks = {id: None} | {best: n for n, best in enumerate(expected.topk(3)[1].tolist(), 1)}
            assert {int(key): entry["rank"] for key, entry in listed.items()} == ranks
            for key, entry in listed.items():
                assert entry["logprob"] == pytest.approx(expected[int(key)].item(), abs=1e-4)


def test_fields_that_shape_the_prompt(llama):
    model = with_template(llama, "qwen3", ["<think>", "</think>"])
    tokenizer = add_bos(model)
    begun, opened = chat("Hi", "Well,"), {"add_generation_prompt": True}
    cases = [
        (chat("Hi"), {"top_k": -1, "seed": -5, "top_logprobs": 0, "length_penalty": 1.0}, opened),
        (chat("Hi"), {"reasoning_effort": "none"}, opened | {"enable_thinking": False}),
        (
            chat("Hi"),
            {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": True}},
            opened,
        ),
        (chat("Hi"), {"add_generation_prompt": False}, {}),
        (begun, {"continue_final_message": True}, {"continue_final_message": True}),
    ]
    asked = {"max_tokens": 1, "return_token_ids": True}
    requests = [request(CHAT, **messages, **fields, **asked) for messages, fields, _ in cases]
    requests += [
        request(CHAT, **chat("Hi"), **asked, add_special_tokens=True),
        request(PLAIN, prompt="Once", **asked, add_special_tokens=False),
    ]
    *chats, with_bos, bare = bodies(model, requests)
    for body, (row, _, arguments) in zip(chats, cases, strict=True):
        text = tokenizer.apply_chat_template(row["messages"], tokenize=False, **arguments)
        assert body["prompt_token_ids"] == tokenizer.encode(text, add_special_tokens=False)
    assert with_bos["prompt_token_ids"] == [tokenizer.bos_token_id, *chats[0]["prompt_token_ids"]]
    assert bare["choices"][0]["prompt_token_ids"] == tokenizer.encode("Once")[1:]


def test_fields_that_replace_flags(llama):
    model = with_template(llama, "qwen3", ["<think>", "</think>", "<pause>"], special=True)
    think = {"prompt": "Hm <think>", "max_tokens": 2, "logit_bias": {"520": 100}}
    requests = [
        request(PLAIN, **think, **fields)
        for fields in (
            {},
            {"skip_special_tokens": False},
            {"skip_special_tokens": False, "separate_reasoning": False},
        )
    ]
    choices = [body["choices"][0] for body in bodies(model, requests, "--split-reasoning")]
    parts = [(c["text"], c.get("reasoning"), c.get("reasoning_content")) for c in choices]
    twice = 2 * "<pause>"
    assert parts == [("", None, None), ("", twice, twice), (twice, None, None)]


def test_what_cannot_be_honoured_is_an_error_row(llama):
    hello = chat("Hi") | {"max_tokens": 2}
    bad = {
        "body.logit_bias": request(CHAT, **hello, logit_bias={"5": 101}, n=2),
        "body.response_format": request(CHAT, **hello, response_format={"type": "yaml"}),
        "has no tools": request(CHAT, **hello, tool_choice="required"),
        "body.stream": request(CHAT, **hello, stream=True),
        "body.temperature": request(CHAT, **hello, temperature=-1),
        "body.echo": request(CHAT, **hello, echo=True),
        "body.use_beam_search": request(CHAT, **hello, use_beam_search=True),
        "takes one constraint": request(CHAT, **hello, regex="a", guided_regex="b"),
        "a list of token ids": request(PLAIN, prompt=[[{"role": "user", "content": "a"}]]),
        "body.reasoning_effort": request(CHAT, **hello, reasoning_effort="some"),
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
