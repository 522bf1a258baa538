"""The server's chat and completions, through the openai package and against batch jobs."""

import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import check_output
import numpy as np
import openai
import pydantic
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from support.cli import chat, generate
from support.server import serve
from support.structured import PERSON, TOOLS, with_template

CHAT, PLAIN = "/v1/chat/completions", "/v1/completions"
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
THINK, END_THINK, CALL, END_CALL = range(517, 521)
SCHEMA = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}
# The prompt opens the thinking, and the budget closes it.
THOUGHTFUL = {
    "messages": [*chat("Hi")["messages"], {"role": "assistant", "content": "<think>Hm"}],
    "continue_final_message": True,
    "thinking_token_budget": 12,
}

# The package marks all of /v1/completions as such.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    return with_template(
        tiny / "llama", "qwen2_5", MARKERS, name=tmp_path_factory.mktemp("m") / "m"
    )


@pytest.fixture(scope="module")
def server(model):
    with serve(model, "--no-speculate") as running:  # so that a step has one token
        yield running


def requests_of_every_kind():
    chat_scores = {"logprobs": True, "top_logprobs": 2, "return_token_ids": True}
    chats = [
        {"n": 3, **chat_scores},
        {"stop": ["e t", "s ", "in"], "max_tokens": 60, "n": 4, **chat_scores},
        {"stop": "th", "include_stop_str_in_output": True, "skip_special_tokens": False},
        {"prompt_logprobs": 1, "max_tokens": 2},
        {"logit_bias": {THINK: 6, END_THINK: 4}, "separate_reasoning": True, "n": 8},
        THOUGHTFUL | {"separate_reasoning": True, "stop": "a"},
        THOUGHTFUL | {"response_format": SCHEMA, "max_tokens": 200, "n": 2},
        {"response_format": SCHEMA, "max_tokens": 9},
        {"regex": " <think>é+</think> [a-z]{3} ", "max_tokens": 60, "n": 3},
        {"tools": TOOLS, "logit_bias": {CALL: 4, END_CALL: 4}, "n": 6},
        {"tools": TOOLS, "tool_choice": "required", "max_tokens": 300, "n": 2, **chat_scores},
        {"tools": TOOLS, "response_format": SCHEMA, "max_tokens": 300, "n": 4},
    ]
    completions = [
        {"logprobs": 2, "n": 3, "temperature": 3},
        {"echo": True, "logprobs": 1, "return_token_ids": True, "prompt_logprobs": 0},
        {"echo": True, "logprobs": 1, "max_tokens": 0},
        {"prompt": [5, 6, 7], "echo": True, "max_tokens": 1},
        {"prompt": "Hm <think>", "logit_bias": {END_THINK: 4}, "separate_reasoning": True},
    ]
    requests = [(CHAT, chat("Hi") | body) for body in chats]
    requests += [(PLAIN, {"prompt": "Once in Cádiz"} | body) for body in completions]
    return [(url, {"max_tokens": 24, "seed": i} | body) for i, (url, body) in enumerate(requests)]


def add(whole, delta):
    for key, value in delta.items():
        if isinstance(value, dict):
            whole[key] = add(whole.get(key) or {}, value)
        elif whole.get(key) is None or key == "index":
            whole[key] = value
        else:
            whole[key] = whole[key] + value
    return whole


def joined(chunks):
    """The body that a stream adds up to."""
    choices = {}
    for chunk in chunks:
        for delta in chunk["choices"]:
            choice = choices.setdefault(delta["index"], {})
            assert choice.get("finish_reason") is None
            add(choice, delta)
    for choice in choices.values():
        if "delta" in choice:
            choice["message"] = {"content": None} | choice.pop("delta")
            calls = choice["message"].get("tool_calls", [])
            assert [call.pop("index") for call in calls] == list(range(len(calls)))
    return chunks[0] | {
        "choices": [choices[i] for i in sorted(choices)],
        "usage": chunks[-1]["usage"],
    }


def answer_in(body):
    return [body.get(key) for key in ("choices", "usage", "prompt_token_ids", "prompt_logprobs")]


def from_choices_on(text):
    return text[text.index('"choices":') :]


@pytest.mark.parametrize("flags", [[], ["--trim", "--split-reasoning"]], ids=["plain", "flags"])
def test_a_response_and_its_stream_equal_the_batch_jobs(model, flags):
    requests = requests_of_every_kind()
    rows = [{"custom_id": "", "method": "POST", "url": url, "body": body} for url, body in requests]
    lines = generate(model, rows, *flags).data.decode().split("\n")
    usage = {"include_usage": True}
    with serve(model, *flags) as server, ThreadPoolExecutor(8) as pool:
        whole = pool.map(lambda r: server.http.post(r[0], json=r[1]).text, requests)
        streams = pool.map(lambda r: server.events(*r, stream_options=usage), requests)
        for (url, body), line, text, chunks in zip(requests, lines, whole, streams, strict=False):
            assert from_choices_on(line) == from_choices_on(text) + '},"error":null}', body
            if url == CHAT:
                ChatCompletion.model_validate_json(text)
                for chunk in chunks:
                    ChatCompletionChunk.model_validate(chunk)
            elif not body.get("echo"):  # the package's type has no place for the first null
                Completion.model_validate_json(text)
            assert answer_in(joined(chunks)) == answer_in(json.loads(text)), body
    for sign in (
        '"stop"',
        '"length"',
        '"tool_calls"',
        '"tool_call_error"',
        '"reasoning"',
        "\ufffd",
    ):
        assert any(sign in line for line in lines), sign


@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS}, {"regex": "[a-z]{300}"}])
def test_thinking_and_answers_come_as_they_are_made(server, model, fields):
    (letter,) = check_output.load_tokenizer(model).encode("a", add_special_tokens=False)
    body = THOUGHTFUL | {"separate_reasoning": True, "logit_bias": {letter: 100}, "max_tokens": 40}
    deltas = [chunk["choices"][0]["delta"] for chunk in server.events(CHAT, body | fields)]
    for key, length in [("reasoning", 12), ("content", 27)]:
        parts = [delta[key] for delta in deltas if key in delta]
        assert "".join(parts) == length * "a" and len(parts) >= length - 1


def test_a_list_of_prompts(server, model):
    prompts = ["Once", [5, 6, 7], "Twice upon a time"]
    create = server.client().completions.create
    settings = {"model": model.name, "n": 2, "seed": 1, "max_tokens": 5}
    together = create(prompt=prompts, **settings)
    alone = [create(prompt=prompt, **settings) for prompt in prompts]
    assert [choice.index for choice in together.choices] == list(range(6))
    assert [c.text for c in together.choices] == [c.text for one in alone for c in one.choices]
    assert together.usage.total_tokens == sum(one.usage.total_tokens for one in alone)

    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = create(prompt=prompts, **settings, stream=True, stream_options=options)
    assert last.usage == together.usage and last.id == chunks[0].id != together.id
    ends = {c.choices[0].index: c.usage for c in chunks if c.choices[0].finish_reason}
    assert [ends[2 * i].prompt_tokens for i in range(3)] == [
        one.usage.prompt_tokens for one in alone
    ]
    assert sum(usage.completion_tokens for usage in ends.values()) == last.usage.completion_tokens
    for response in (together, chunks[0], last):
        assert response.created > 0
        assert response.system_fingerprint == response.metadata["weight_version"] != ""


class Tide(pydantic.BaseModel):
    port: Literal["Brest", "Cádiz"]
    high: bool


def test_the_packages_helpers(server, model):
    completions = server.client().chat.completions
    messages = [{"role": "developer", "content": "Be brief."}, *chat("Tide?")["messages"]]
    settings = {"model": model.name, "messages": messages, "seed": 2, "n": 3, "logprobs": True}
    calling = {"tools": [openai.pydantic_function_tool(Tide)], "tool_choice": "required"}
    for fields in ({"response_format": Tide}, calling | {"parallel_tool_calls": False}):
        parsed = completions.parse(**settings, **fields)
        with completions.stream(**settings, **fields) as stream:
            accumulated = stream.get_final_completion()
        values = [
            [
                (c.message.parsed or c.message.tool_calls[0].function.parsed_arguments, c.logprobs)
                for c in response.choices
            ]
            for response in (parsed, accumulated)
        ]
        assert values[0] == values[1] and all(isinstance(value, Tide) for value, _ in values[0])

    # The reply goes back into the chat as it came.
    message = parsed.choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "High"}
    later = completions.create(
        model=model.name, messages=[*messages, message, result], max_tokens=1
    )
    assert later.choices[0].finish_reason in ("length", "stop")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"temperature": -1}, "temperature is -1; expected a number"),
        ({"suffix": "x"}, "chorus cannot honour suffix"),
        ({"prompt": None}, "prompt is missing"),
        ({"prompt": ["a", 5]}, 'prompt is ["a",5]; expected a text'),
        ({"prompt": ""}, "the prompt is empty"),
        ({"prompt": [[5], [999]]}, "token id 999 is outside the vocabulary"),
        ({"prompt": ["a", "b"], "n": 8193}, "the request asks for 16386 choices"),
        ({"logprobs": 21}, "logprobs is 21; expected a whole number from 0 to 20"),
        ({"stream_options": {"colour": True}}, "chorus cannot honour stream_options.colour"),
        ({"regex": "(", "stream": True}, "regex"),
        ({"prompt": [5] * 100_000}, "the prompt has 100000 tokens"),
    ],
)
def test_a_bad_request_is_told_why(server, model, fields, message):
    with pytest.raises(openai.BadRequestError) as raised:
        server.client().completions.create(model=model.name, prompt="a", extra_body=fields)
    assert raised.value.body["message"].startswith(message)


def test_routed_experts_are_those_of_a_job(tiny):
    model, prompt = tiny / "mixtral", {"prompt_token_ids": [5, 6, 7]}
    job = generate(model, [prompt], "--max-new-tokens", 4, "--return-routed-experts")
    body = {"prompt": [5, 6, 7], "max_tokens": 4, "temperature": 0, "return_routed_experts": True}
    with serve(model, "--return-routed-experts") as server:
        whole, chunks = server.post(PLAIN, body), server.events(PLAIN, body)
    for response in (whole, chunks[-1]):
        array = np.load(io.BytesIO(base64.b64decode(response["choices"][0]["routed_experts"])))
        assert array.tolist() == job.meta("routed_experts")[0]
