"""Models that think in a channel, as gpt-oss and Gemma 4 do, in jobs, batches and the server."""

import json

import jsonschema
import pytest
from support.cli import chat, generate
from support.server import serve
from support.small_tokenizers import make_it_say
from support.structured import PERSON, TOOLS, with_template
from test_decide import QUESTIONS, worded
from test_serve_openai import joined
from test_tools_and_turns import PARAMETERS, ids_of, request

HARMONY = [
    "<|start|>",
    "<|end|>",
    "<|channel|>",
    "<|message|>",
    "<|constrain|>",
    "<|return|>",
    "<|call|>",
]
GEMMA = ["<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"]
THINK, FINAL = (f"<|channel|>{name}<|message|>" for name in ("analysis", "final"))
NEXT = "<|end|><|start|>assistant"


@pytest.fixture
def gpt_oss(llama):
    return with_template(llama, "gptoss", HARMONY, special=True)


@pytest.fixture
def muser(tiny):
    """It says "Hm" in each message that it is in, and then ends its turn."""
    model = with_template(
        tiny / "mistral", "gptoss", HARMONY, True, plain=["assistant", "analysis", "Hm"]
    )
    return make_it_say(
        model, ["assistant", "<|channel|>", "analysis", "<|message|>", "Hm", "<|return|>"]
    )


def test_the_channels_are_split_with_no_flag(muser):
    flags = ["--thinking-budget", 1, "--return-token-ids"]
    job = generate(muser, [chat("Hi")], *flags)
    whole = f"{THINK}Hm{NEXT}{FINAL}Hm"
    assert job.meta("generated_token_ids") == [ids_of(muser, whole + "<|return|>")]
    assert (job.rows[0]["response_reasoning"], job.responses) == ("Hm", ["Hm"])

    # The stop word ends only the answer.
    job = generate(muser, [chat("Hi")], *flags, "--stop-words", "Hm")
    assert job.meta("generated_token_ids") == [ids_of(muser, whole)]
    assert (job.rows[0]["response_reasoning"], job.responses) == ("Hm", [""])

    (row,) = generate(muser, [chat("Hi")], *flags, "--keep-special-tokens").rows
    assert row["response"] == whole and "response_reasoning" not in row


def test_a_request_gets_them_split_unless_it_says_otherwise(muser):
    body = {"temperature": 0, "thinking_token_budget": 1, "reasoning_effort": "high"}
    rows = [request(0, **body), request(1, **body, separate_reasoning=False)]
    split, whole = (
        row["response"]["body"]["choices"][0]["message"] for row in generate(muser, rows).rows
    )
    assert (split["reasoning_content"], split["content"]) == ("Hm", "Hm")
    assert whole["content"] == "analysisHmassistantfinalHm"
    with serve(muser) as server:
        fields = {"model": muser.name, "stream_options": {"include_usage": True}}
        chunks = server.events(rows[0]["url"], rows[0]["body"], **fields)
        assert joined(chunks)["choices"][0]["message"] == split


def test_a_schema_holds_for_the_final_channel(gpt_oss):
    flags = ["--json-schema", json.dumps(PERSON), "--temperature", 1, "--n", 4, "--logit-bias"]
    # The end of a message is likely, and must not end the reply.
    flags += [json.dumps({ids_of(gpt_oss, "<|end|>")[0]: 5}), "--thinking-budget", 6]
    job = generate(gpt_oss, [chat("Hi")], *flags, "--max-new-tokens", 400, "--keep-special-tokens")
    ids = generate(gpt_oss, [chat("Hi")], *flags, "--return-token-ids").meta("generated_token_ids")
    for row, tokens in zip(job.rows, ids, strict=True):
        jsonschema.validate(json.loads(row["response"]), PERSON)
        opening, header = ids_of(gpt_oss, THINK), ids_of(gpt_oss, NEXT + FINAL)
        assert tokens[: len(opening)] == opening
        assert tokens[tokens.index(header[0]) :][: len(header)] == header


def test_a_request_may_call_or_answer(gpt_oss):
    schema = {"type": "json_schema", "json_schema": {"name": "p", "schema": PERSON}}
    body = {"tools": TOOLS, "response_format": schema, "n": 24, "thinking_token_budget": 0}
    # More tokens begin a call than "final", so that word gets some help.
    spaces = {ids_of(gpt_oss, space)[0]: -100 for space in (" ", "  ", "\n")}
    body["logit_bias"] = spaces | {ids_of(gpt_oss, "f")[0]: 4}
    (row,) = generate(gpt_oss, [request(0, **body, temperature=2)]).rows
    choices = row["response"]["body"]["choices"]
    assert {choice["finish_reason"] for choice in choices} == {"stop", "tool_calls"}
    for message in (choice["message"] for choice in choices):
        if message["content"] is not None:
            jsonschema.validate(json.loads(message["content"]), PERSON)
            continue
        (call,) = (call["function"] for call in message["tool_calls"])
        jsonschema.validate(json.loads(call["arguments"]), PARAMETERS[call["name"]])


def test_a_call_ends_the_turn_though_the_model_lists_no_such_token(gpt_oss):
    bias = json.dumps({ids_of(gpt_oss, "<|call|>")[0]: 100})
    rows = [chat("Hi") | {"tools": TOOLS}, chat("Hi")]
    job = generate(gpt_oss, rows, "--logit-bias", bias, "--max-new-tokens", 2)
    assert job.meta("finish_reason") == ["eos", "length"]


def test_a_decision_is_read_in_the_final_channel(gpt_oss):
    prompt, _ = worded(gpt_oss, {"state": "s", "questions": {"q": QUESTIONS["mood"]}})["q"]
    assert prompt.endswith("<|start|>assistant" + FINAL)


def test_gemma_thinks_on_after_a_result(tiny):
    model = with_template(tiny / "mistral", "gemma4_v10", GEMMA, special=True, plain=["Hm"])
    make_it_say(model, ["Ċ", "Hm", "<channel|>", "b", "<turn|>"])
    call = {"id": "a", "function": {"name": "tide", "arguments": {"port": "Brest"}}}
    messages = chat("Hi")["messages"] + [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "High"},
    ]
    flags = ["--chat-template-kwargs", '{"enable_thinking": true}', "--stop-words", "Hm"]
    (row,) = generate(model, [{"messages": messages}], *flags).rows
    assert (row["response_reasoning"], row["response"]) == ("Hm", "b")
