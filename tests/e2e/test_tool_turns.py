"""Every form of a chat with tools gives the prompt that transformers makes of its usual form."""

import copy
import json
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers
from support.chat_templates import SMALL_TEMPLATES
from support.cli import chorus, generate, write_rows
from test_chat_templates import SEARCH, TRL_TEMPLATES, WEATHER, attempt, call, say

TEMPLATE = TRL_TEMPLATES / "qwen3.jinja"
ASK = say("user", "Weather in Brest?")
ARGUMENTS = {"city": "Brest", "unit": "°C"}


def turns(arguments, content=None, number=1):
    result = say("tool", "Rain, 12", tool_call_id=f"call0000{number}")
    return [ASK, say("assistant", content, tool_calls=[call("weather", arguments, number)]), result]


def tokenize(model, source, template=TEMPLATE, *flags):
    flags = ["--model", model, "--chat-template", template, "--max-errors", 9, *flags]
    lines = chorus("tokenize", source, *flags).stdout.split("\n")[:-1]
    return [row["prompt_text"] or row["tokenize_meta"]["error"] for row in map(json.loads, lines)]


@pytest.fixture
def render(llama):
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)

    def apply(messages, tools=None, template=TEMPLATE, **more):
        options = {"chat_template": Path(template).read_text(), "add_generation_prompt": True}
        return tokenizer.apply_chat_template(
            messages, tools=tools, tokenize=False, **options, **more
        )

    return apply


def test_the_apis_tool_turns_in_every_real_template(llama, render):
    text = json.dumps(ARGUMENTS, ensure_ascii=False)
    rows = [{"messages": turns(text), "tools": [WEATHER]}, {"messages": turns(text)}, "Hi"]
    write_rows(rows)
    rendered = 0
    for template in sorted(TRL_TEMPLATES.glob("*.jinja")):
        source = template.read_text()
        if template.stem.endswith("_training") or "strftime_now" in source:
            continue
        for row, ours in zip(rows[:2], tokenize(llama, "in.jsonl", template), strict=False):
            # vLLM parses the arguments, and gives an empty content. A few templates want the text.
            forms = [turns(a, content) for a in (ARGUMENTS, text) for content in (None, "")]
            theirs = [attempt(render, form, row.get("tools"), template) for form in forms]
            needed = ["°C", "Rain, 12", *["Météo"] * ("tools" in row)]
            whole = [t for t in theirs if isinstance(t, str) and all(n in t for n in needed)]
            whole = [t for t in whole if t.count("Brest") > 1]
            whole = [t for t in whole if '\\"city' not in t and "{'city'" not in t] or whole
            if ours.startswith("in.jsonl line"):
                assert not whole, (template.name, ours)
            elif whole:
                assert ours == whole[0], template.name
                rendered += 1
            else:  # it needs a content that is none, which transformers no longer passes on
                assert text in ours and "Rain, 12" in ours, template.name
    assert rendered > 120


def test_a_batch_gets_the_prompt_of_a_row(llama, render):
    messages = [say("developer", "Be brief."), *turns(json.dumps(ARGUMENTS))]
    body = {"messages": messages, "tools": [WEATHER]}
    request = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions"}
    expected = [render([say("system", "Be brief."), *turns(ARGUMENTS)], [WEATHER])]
    assert tokenize(llama, write_rows([body])) == expected
    assert (
        tokenize(llama, write_rows([request | {"body": body | {"tool_choice": "none"}}]))
        == expected
    )


def test_ids_are_made_to_suit_a_template_that_checks_them(llama, render):
    Path("t.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{{ m.tool_call_id }}{% for c in m.tool_calls %}"
        "{{ raise_exception('bad id') if c.id | length != 9 }}{{ c | tojson }}"
        "{% endfor %}{% endfor %}"
    )
    messages = json.loads(json.dumps(turns(ARGUMENTS)).replace("call00001", "call_Xy12abcdef34"))
    expected = render(turns(ARGUMENTS), template="t.jinja")
    assert tokenize(llama, write_rows([{"messages": messages}]), "t.jinja") == [expected]


def test_calls_and_tools_go_where_a_template_prints_them(llama, render):
    write_rows([{"messages": turns(ARGUMENTS), "tools": [WEATHER]}])
    function = json.dumps({"name": "weather", "arguments": ARGUMENTS}, ensure_ascii=False)
    named = json.dumps(turns(ARGUMENTS, "")).replace("call00001", "functions.weather:0")
    system = say("system", "", tools=json.dumps([WEATHER["function"]], ensure_ascii=False))

    def in_content(text):
        return [ASK, say("assistant", text), say("tool", "Rain, 12")]

    for source, messages in {
        SMALL_TEMPLATES["kimi_k2"]: json.loads(named),
        SMALL_TEMPLATES["smollm3"]: in_content(f"<tool_call>\n{function}\n</tool_call>"),
        (TRL_TEMPLATES / "phi4_mini.jinja").read_text(): [
            system,
            *in_content(f"<|tool_call|>[{function}]<|/tool_call|>"),
        ],
    }.items():
        Path("t.jinja").write_text(source)
        assert tokenize(llama, "in.jsonl", "t.jinja") == [render(messages, [WEATHER], "t.jinja")]


def test_arrows_padding_is_no_part_of_a_chat(llama, render):
    search = copy.deepcopy(SEARCH)
    search["function"]["parameters"] = {
        "type": "object",
        "properties": {"port": {"type": "string"}},
    }
    rows = [
        {"messages": turns(ARGUMENTS, ""), "tools": [WEATHER]},
        {"messages": turns({"port": "Brest"}, ""), "tools": [search]},
    ]
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    assert tokenize(llama, "in.parquet") == [render(**row) for row in rows]

    # A null that was written stays, where the column's type can tell.
    rows = [{"messages": turns({"city": None}, ""), "tools": [WEATHER]}]
    features = datasets.Features({name: datasets.List(datasets.Json()) for name in rows[0]})
    datasets.Dataset.from_list(rows, features=features).to_parquet("json.parquet")
    assert tokenize(llama, "json.parquet") == [render(**rows[0])]


def test_llamafactorys_form_and_other_spellings(llama, render):
    function = {"name": "weather", "arguments": ARGUMENTS}
    said = [
        ("human", ASK["content"]),
        ("function_call", json.dumps(function)),
        ("observation", "Rain, 12"),
    ]
    sharegpt = {
        "messages": [{"from": role, "value": value} for role, value in said],
        "tools": json.dumps([WEATHER["function"]]),
        "system": "Be brief.",
    }
    first_api = [
        say("system", [{"type": "text", "value": "Be brief."}]),
        say("User ", [{"type": "input_text", "text": ASK["content"]}]),
        say("assistant", None, function_call=function | {"arguments": json.dumps(ARGUMENTS)}),
        say("function", "Rain, 12"),
    ]
    rows = [sharegpt, {"messages": first_api, "tools": [WEATHER]}]
    expected = render([say("system", "Be brief."), *turns(ARGUMENTS)], [WEATHER])
    assert tokenize(llama, write_rows(rows)) == [expected] * 2


def test_what_a_template_would_drop_is_an_error(llama, render):
    Path("t.jinja").write_text(
        "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}"
    )
    rows = [
        {"messages": [say("system", "Weather"), ASK]},
        {"messages": [ASK], "tools": [WEATHER]},
        {"messages": turns(ARGUMENTS)},
        {"messages": turns('{"city": ')},
        {"messages": [say("system", ""), ASK], "tools": []},
    ]
    system, tool, called, broken, fine = tokenize(llama, write_rows(rows), "t.jinja")
    assert "would drop message 1 (system)" in system and 'would drop the tool "weather"' in tool
    assert "would drop the call in message 2" in called and "no JSON object" in broken
    assert fine == render([ASK], template="t.jinja")


def test_a_result_that_is_no_text_is_shown_or_refused(llama):
    Path("t.jinja").write_text(
        "{% for m in messages %}{{ m.content if m.content is string }}"
        "{{ m.tool_calls }}{% endfor %}"
    )
    rows = [[*turns(ARGUMENTS)[:2], say("tool", result)] for result in ({"a": 1}, [{"a": 1}], 2.5)]
    *dropped, number = tokenize(llama, write_rows({"messages": row} for row in rows), "t.jinja")
    assert all("would drop message 3" in error for error in dropped) and number.endswith("2.5")


def test_every_text_part_is_text_in_every_real_template(llama):
    parts = [{"type": "text", "text": text} for text in ("First part", "Second part")]
    chats = [
        [say("system", parts), ASK],
        [say("user", parts)],
        [ASK, say("assistant", parts), ASK],
        [*turns(ARGUMENTS)[:2], say("tool", parts, tool_call_id="call00001")],
    ]
    texts = json.loads(json.dumps(chats).replace(json.dumps(parts), '"Text"'))
    write_rows([*({"messages": messages} for messages in chats + texts), "Hi"])
    for template in sorted(TRL_TEMPLATES.glob("*.jinja")):
        if template.stem.endswith("_training"):
            continue
        prompts = tokenize(llama, "in.jsonl", template)
        for ours, with_text in zip(prompts[:4], prompts[4:8], strict=True):
            if not with_text.startswith("in.jsonl line"):
                assert "First part" in ours and "Second part" in ours, (template.name, ours)
                assert "'text'" not in ours and '"text"' not in ours, (template.name, ours)


def test_the_columns_that_go_with_a_chat(llama, render):
    documents = [{"title": "Tides", "text": "High at noon"}]
    Path("t.jinja").write_text("{{ documents | tojson }}" + TEMPLATE.read_text())
    rows = [
        {"messages": [ASK], "documents": documents},
        {"messages": [ASK], "functions": [WEATHER["function"]], "system": "Be brief."},
        {"messages": [say("system", "Be brief."), ASK], "Tools": [WEATHER], "system": "Other"},
        {"messages": [ASK], "documents": ["a.pdf"], "functions": "def f(): pass"},
    ]
    briefly = render([say("system", "Be brief."), ASK], [WEATHER], "t.jinja")
    assert tokenize(llama, write_rows(rows), "t.jinja") == [
        render([ASK], template="t.jinja", documents=documents),
        briefly,
        briefly,
        render([ASK], template="t.jinja"),
    ]
    job = chorus("tokenize", write_rows(rows[:1]), "--model", llama)
    assert "no place for the column documents" in job.stderr


def test_a_long_integer_in_a_call(llama, render):
    arguments = {"n": 10**29 + 1, "more": [{"é": None}]}
    write_rows({"messages": turns(form)} for form in (arguments, json.dumps(arguments)))
    assert tokenize(llama, "in.jsonl") == [render(turns(arguments))] * 2
    Path("t.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
        "{{ c.function.name + '=' + c.function.arguments }}\n{% endfor %}{% endfor %}"
    )
    for prompt in tokenize(llama, "in.jsonl", "t.jinja"):
        assert json.loads(prompt.split("=")[1].split("\n")[0]) == arguments


def test_large_columns_beside_a_chat_reach_its_prompt(llama, render):
    Path("t.jinja").write_text(
        "{{ documents[0].title if documents }}{{ tools[0].function.name if tools }}"
        "{{ messages[0].content }}"
    )
    long = "word " * 10_000
    documents, function = [{"title": "Tides", "text": long}], {"name": "f", "description": long}
    rows = [
        {"messages": [ASK], "documents": documents},
        {"messages": [ASK], "functions": [function]},
    ]
    flags = ["--chat-template", "t.jinja", "--max-new-tokens", 1, "--return-token-ids"]
    expected = [
        render([ASK], template="t.jinja", documents=documents),
        render([ASK], [{"type": "function", "function": function}], "t.jinja"),
    ]
    prompts = generate(llama, rows, *flags).meta("prompt_token_ids")
    assert transformers.AutoTokenizer.from_pretrained(llama).batch_decode(prompts) == expected
