"""Tool calls, thinking budgets and conversations of several turns."""

import json
import re
from pathlib import Path

import check_output
import datasets
import jsonschema
import openai.types.chat
import pytest
from support.cli import chat, chorus, generate, read_rows, write_rows
from support.jobs import run_record, stop_after_steps
from support.machine import ROOT, hub_model
from support.structured import PERSON, TOOLS, tool, with_template

GRANITE = "ibm-granite/granite-4.0-350m"
THINK = ["<think>", "</think>"]
CALL = ["<tool_call>", "</tool_call>"]
SAMPLED = ["--temperature", 1, "--max-new-tokens", 400]
QUESTIONS = [chat(f"Question {i}?") for i in range(8)]
PARAMETERS = {entry["function"]["name"]: entry["function"]["parameters"] for entry in TOOLS}


def ids_of(model, text):
    return check_output.load_tokenizer(model).encode(text, add_special_tokens=False)


@pytest.mark.parametrize(
    ("template", "tokens", "special"),
    [
        ("qwen3_instruct_2507", CALL, False),
        ("qwen2_5", [], False),
        ("qwen3_coder", CALL, False),
        ("llama3_1", ["<|python_tag|>"], True),
        ("mistral_medium_3_5", ["[TOOL_CALLS]", "[ARGS]"], True),
        ("gptoss", ["<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|call|>"], True),
        ("gemma4_v10", ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"], True),
        ("glm4_7", THINK + CALL, False),
        ("kimi_k2", ["<|tool_call_begin|>", "<|tool_call_argument_begin|>"], False),
        ("minimax_m2", [], False),
        ("phi4_mini", ["<|tool_call|>", "<|/tool_call|>"], False),
    ],
)
def test_a_required_call_follows_its_tools_schema(llama, template, tokens, special):
    model = with_template(llama, template, tokens, special)
    flags = ["--tools", json.dumps(TOOLS), *SAMPLED, "--temperature", 5, "--thinking-budget", 3]
    job = generate(
        model, QUESTIONS, *flags, "--tool-choice", "required", "--no-parallel-tool-calls"
    )
    assert set(job.meta("finish_reason")) == {"eos"} and set(job.responses) == {""}
    calls = [call for row in job.rows for call in row["response_tool_calls"]]
    assert len(calls) == len(QUESTIONS) and {call["name"] for call in calls} == set(PARAMETERS)
    for call in calls:
        jsonschema.validate(json.loads(call["arguments"]), PARAMETERS[call["name"]])
    named = generate(model, QUESTIONS, *flags, "--tool-choice", "sum")
    assert all(
        [call["name"] for call in row["response_tool_calls"]] == ["sum"] for row in named.rows
    )


@pytest.mark.parametrize(
    "template",
    ["qwen3_coder", "qwen3_5_nothink", "deepseekv4_1_flash", "qwen2_5", "olmo3_instruct"],
)
def test_arguments_of_every_kind_are_read_back_as_they_were_masked(llama, template):
    properties = {
        "short": {"type": "string", "minLength": 3, "maxLength": 5},
        "letter": {"type": "string", "maxLength": 1},
        "padded": {"enum": [" a ", "b", 3]},
        "code": {"type": "string", "pattern": "^[A-Z]{2}$"},
        "maybe": {"anyOf": [{"type": "integer", "minimum": 0, "maximum": 9}, {"type": "null"}]},
        "list": {"type": "array", "items": {"$ref": "#/$defs/side"}, "maxItems": 2},
        "side": {"$ref": "#/$defs/side"},
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)[:-1]}
    schema["$defs"] = {"side": {"enum": ["left", "right"]}}
    model = with_template(llama, template)
    flags = ["--tools", json.dumps([{"name": "f", "input_schema": schema}]), "--tool-choice", "f"]
    flags += ["--n", 30, "--temperature", 3, "--max-new-tokens", 1000, "--thinking-budget", 0]
    job = generate(model, [chat("Hi")], *flags)
    values = [json.loads(row["response_tool_calls"][0]["arguments"]) for row in job.rows]
    for value in values:
        jsonschema.validate(value, schema | {"additionalProperties": False})
    assert {value["padded"] for value in values} == {" a ", "b", 3}
    assert {"side" in value for value in values} == {True, False}


def test_a_string_between_tags_cannot_hold_its_closing_tag(llama):
    model = with_template(llama, "qwen3_coder", ["</parameter>"])
    flags = ["--tools", json.dumps([tool("f", text={"type": "string"})]), "--tool-choice", "f"]
    flags += [
        "--logit-bias",
        json.dumps({ids_of(model, "</parameter>")[0]: 3, ids_of(model, "\n")[0]: 5}),
    ]
    job = generate(model, QUESTIONS, *flags, *SAMPLED)
    ended = [row for row in job.rows if row["response_meta"]["finish_reason"] == "eos"]
    assert ended
    for row in ended:
        assert list(json.loads(row["response_tool_calls"][0]["arguments"])) == ["text"]


def test_what_has_no_column_stays_in_the_response_or_is_not_written(llama):
    model = with_template(llama, "qwen3", THINK + CALL)
    flags = ["--tools", json.dumps(TOOLS), "--tool-choice", "tide", "--thinking-budget", 0]
    (row,) = generate(model, [chat("Hi")], *flags, "--no-parse-tool-calls").rows
    assert '"name": "tide"' in row["response"] and "response_tool_calls" not in row

    # A pilot without constraints settles the columns, and has none for thinking.
    write_rows([chat("Hi"), chat("Hi") | {"sampling": {"one_of": ["yes", "no"]}}])
    job = ["generate", "in.jsonl", "late.jsonl", "--model", model, "--max-new-tokens", 9]
    job += ["--logit-bias", json.dumps({ids_of(model, THINK[0])[0]: 100})]
    chorus(*job, "--max-samples", 1)
    chorus(*job)
    assert read_rows("late.jsonl")[1]["response"] in ("yes", "no")


def test_a_choice_that_cannot_be_met(llama):
    model = with_template(llama, "qwen2_5")
    rows = [chat("Hi"), chat("Hi") | {"tools": TOOLS[:1]}, chat("Hi") | {"tools": TOOLS}]
    errors = generate(model, rows, "--tool-choice", "sum", *SAMPLED, code=3).meta("error")
    assert "has no tools" in errors[0] and "no tool has that name" in errors[1] and not errors[2]
    arguments = ["generate", "in.jsonl", "new.jsonl", "--tools", json.dumps(TOOLS), "--model"]
    assert "did you mean sum" in chorus(*arguments, model, "--tool-choice", "sun", code=2).stderr
    assert "--response-template" in chorus(*arguments, llama, code=2).stderr


def test_the_manuals_response_template(llama):
    template = re.search(r"```json\n(.*?)```", (ROOT / "docs/tools.md").read_text(), re.S)[1]
    call = '{"name": "tide", "arguments": {"port": "Brest"}}'
    model = with_template(llama, "qwen2_5", [f"Well. <call>{call}</call>"])
    flags = ["--logit-bias", '{"520": 100}', "--max-new-tokens", 1, "--response-template", template]
    (row,) = generate(model, [chat("Hi")], *flags).rows
    assert row["response"] == "Well."
    assert row["response_tool_calls"] == [{"name": "tide", "arguments": '{"port": "Brest"}'}]


def test_a_call_that_does_not_parse_stays_as_text_and_is_marked(llama):
    model = with_template(llama, "qwen2_5", CALL)
    opening = ids_of(model, CALL[0])[0]
    flags = [
        "--logit-bias",
        json.dumps({opening: 100}),
        "--max-new-tokens",
        2,
        "--parse-tool-calls",
    ]
    (row,) = generate(model, [chat("Hi") | {"tools": TOOLS}], *flags).rows
    assert row["response"] == 2 * CALL[0] and row["response_tool_calls"] == []
    assert row["response_meta"]["tool_call_error"] and not row["response_meta"]["error"]


def request(number, **body):
    body = {"model": "any", "max_tokens": 400, "seed": number} | chat("Hi") | body
    return {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions", "body": body}


def test_openai_requests(llama):
    model = with_template(llama, "qwen3", THINK + CALL)
    think = {"logit_bias": {ids_of(model, THINK[0])[0]: 100}, "thinking_token_budget": 4}
    schema = {"type": "json_schema", "json_schema": {"name": "p", "schema": PERSON, "strict": True}}
    bodies = [
        {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "tide"}}, "n": 2},
        {"response_format": schema},
        {"structured_outputs": {"choice": ["yes", "no"]}} | think,
        {"tools": TOOLS, "max_tokens": 3},
        {
            "tools": TOOLS,
            "response_format": schema,
            "n": 12,
            "temperature": 2,
            "parallel_tool_calls": False,
        },
    ]
    rows = [request(i, **{"thinking_token_budget": 2} | body) for i, body in enumerate(bodies)]
    called, shaped, chosen, free, either = (
        openai.types.chat.ChatCompletion.model_validate(row["response"]["body"]).choices
        for row in generate(model, rows).rows
    )
    for choice in called:
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        jsonschema.validate(json.loads(call.function.arguments), PARAMETERS["tide"])
    jsonschema.validate(json.loads(shaped[0].message.content), PERSON)
    assert chosen[0].message.content in ("yes", "no") and chosen[0].message.reasoning_content
    assert free[0].message.tool_calls is None and free[0].finish_reason == "length"
    assert {choice.finish_reason for choice in either} == {"stop", "tool_calls"}
    for choice in either:
        if choice.finish_reason == "stop":
            jsonschema.validate(json.loads(choice.message.content), PERSON)


@pytest.mark.parametrize("tokens", [THINK, []])
@pytest.mark.parametrize("budget", [0, 7])
def test_a_budget_closes_the_thinking_and_the_constraint_follows(llama, tokens, budget):
    model = with_template(llama, "qwen3_thinking_2507", tokens)
    closing = ids_of(model, THINK[1])
    flags = ["--thinking-budget", budget, "--return-token-ids", *SAMPLED]
    # Left to itself, it would close the thinking or end now and then.
    flags += ["--logit-bias", json.dumps({closing[0]: -100, 2: 0 if budget == 0 else -20})]
    free = generate(model, QUESTIONS, *flags, "--max-new-tokens", 30)
    job = generate(model, QUESTIONS, *flags, "--json-schema", json.dumps(PERSON))
    for ids in free.meta("generated_token_ids") + job.meta("generated_token_ids"):
        assert ids[budget : budget + len(closing)] == closing
    for row in job.rows:
        jsonschema.validate(json.loads(row["response"]), PERSON)
        assert row["response_parsed"] == json.loads(row["response"])
    assert all(row["response_reasoning"] for row in job.rows) == (budget > 0)


def test_a_model_may_think_before_a_constrained_answer_unless_its_template_says_not_to(llama):
    model = with_template(llama, "qwen3", THINK)
    eager = {ids_of(model, THINK[0])[0]: 8, ids_of(model, THINK[1])[0]: 3, 2: 8}
    flags = [
        "--one-of",
        "yes",
        "no",
        "--logit-bias",
        json.dumps(eager),
        *SAMPLED,
        "--thinking-budget",
        30,
    ]
    job = generate(model, QUESTIONS, *flags)
    assert all(row["response_reasoning"] for row in job.rows)
    assert set(job.responses) <= {"yes", "no"} and set(job.meta("finish_reason")) == {"eos"}
    expected = job.data

    arguments = ["generate", "in.jsonl", "out.jsonl", "--model", model, *flags]
    stop_after_steps(12, [*arguments, "--overwrite", "--no-speculate"])
    chorus(*arguments)
    assert Path("out.jsonl").read_bytes() == expected and run_record()["resumed_tokens"] > 0

    job = generate(model, QUESTIONS, *flags, "--chat-template-kwargs", '{"enable_thinking": false}')
    assert not any(row["response_reasoning"] for row in job.rows)
    assert set(job.responses) <= {"yes", "no"}


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", ".csv", "/"])
def test_three_turns(llama, suffix, tmp_path):
    rows = [{"question": f"What is {i}?", "topic": f"topic {i}"} for i in range(3)]
    rows[1]["question"] = ""
    flags = ["--model", llama, "--return-messages", "--max-new-tokens", 5, "--max-errors", 1]
    first = ["--prompt-column", "question", "--system", "Be brief.", "--output-column", "a"]
    chorus("generate", write_rows(rows), f"1{suffix}", *flags, *first)
    Path("turn.jinja").write_text("And {{ topic }}?")
    chorus(
        "generate",
        f"1{suffix}",
        f"2{suffix}",
        *flags,
        "--user-turn",
        "turn.jinja",
        "--output-column",
        "b",
    )
    chorus("generate", f"2{suffix}", "3.jsonl", *flags, "--user-turn", "Why?", "--return-token-ids")

    tokenizer = check_output.load_tokenizer(llama)
    one, failed, other = read_rows("3.jsonl")
    assert (
        failed["response_meta"]["finish_reason"] == "skipped"
        and failed["response_messages"] is None
    )
    for row in (one, other):
        turns = [
            row["question"],
            row["a"],
            f"And {row['topic']}?",
            row["b"],
            "Why?",
            row["response"],
        ]
        expected = [{"role": "system", "content": "Be brief."}, *chat(*turns)["messages"]]
        assert row["response_messages"] == expected
        prompt = tokenizer.apply_chat_template(expected[:-1], add_generation_prompt=True)
        assert row["response_meta"]["prompt_token_ids"] == prompt["input_ids"]


def test_returned_chats_render_as_the_model_wrote_them(llama, tmp_path):
    model = with_template(llama, "qwen3", THINK + CALL)
    bias = json.dumps({ids_of(model, THINK[0])[0]: 7})
    flags = ["--model", model, "--tools", json.dumps(TOOLS), "--tool-choice", "required", *SAMPLED]
    flags += [
        "--return-messages",
        "--thinking-budget",
        4,
        "--no-parallel-tool-calls",
        "--logit-bias",
        bias,
    ]
    write_rows(QUESTIONS)
    chorus("generate", "in.jsonl", "out.jsonl", *flags)
    chorus("generate", "in.jsonl", "calls/", *flags)
    table = datasets.load_dataset("calls", split="train", cache_dir=tmp_path / "cache")
    tokenizer = check_output.load_tokenizer(model)

    def rendered(row):
        return tokenizer.apply_chat_template(
            row["response_messages"], tools=row["response_tools"], tokenize=False
        )

    rows = read_rows("out.jsonl")
    assert any(row["response_reasoning"] for row in rows)
    for row, stored in zip(rows, table, strict=True):
        (call,) = row["response_tool_calls"]
        written = f'{{"name": "{call["name"]}", "arguments": {call["arguments"]}}}'
        reply = f"<think>\n{row['response_reasoning']}\n</think>\n\n"
        reply += f"<tool_call>\n{written}\n</tool_call>"
        assert rendered(row).endswith(f"{reply}<|im_end|>\n") and row["response_tools"] == TOOLS
        assert rendered(stored) == rendered(row)

    # The next turn has the tools without the flag.
    chorus("tokenize", "calls/", "next.jsonl", "--model", model, "--user-turn", "Thanks")
    for row, after in zip(rows, read_rows("next.jsonl"), strict=True):
        messages = [*row["response_messages"], {"role": "user", "content": "Thanks"}]
        assert after["prompt_text"] == tokenizer.apply_chat_template(
            messages, tools=TOOLS, tokenize=False, add_generation_prompt=True
        )


def test_a_continued_message_grows(llama):
    flags = ["--return-messages", "--continue-final-message", "--max-new-tokens", 4]
    (row,) = generate(llama, [chat("Hi", "Well")], *flags).rows
    assert row["response_messages"] == chat("Hi", "Well" + row["response"])["messages"]


def test_a_user_turn_that_cannot_be_made(llama):
    arguments = ["generate", write_rows([chat("Hi", "Hello")]), "out.jsonl", "--model", llama]
    unanswered = ["generate", write_rows([chat("Hi")], "one.jsonl"), *arguments[2:]]
    assert "--return-messages" in chorus(*unanswered, "--user-turn", "Yes/no?", code=2).stderr
    assert "missing.jinja" in chorus(*arguments, "--user-turn", "missing.jinja", code=2).stderr
    assert re.search(
        "topic.*undefined", chorus(*arguments, "--user-turn", "{{ topic }}", code=2).stderr
    )


@pytest.mark.slow("real-models")
def test_granites_own_calls_parse():
    weather = tool("weather", city={"type": "string"})
    product = tool("product", a={"type": "integer"}, b={"type": "integer"})
    rows = [chat("What is the weather in Paris?"), chat("What is 12 times 34?"), chat("Say hello.")]
    flags = ["--tools", json.dumps([weather, product]), "--temperature", 0, "--max-new-tokens", 80]
    job = generate(hub_model(GRANITE, weights=True), rows, *flags)
    calls = [
        [(call["name"], json.loads(call["arguments"])) for call in row["response_tool_calls"]]
        for row in job.rows
    ]
    assert calls == [[("weather", {"city": "Paris"})], [("product", {"a": 12, "b": 34})], []]
    assert job.responses[:2] == ["", ""] and job.responses[2]
