"""Chats and prompts in the forms that datasets have them."""

import csv
import json
from pathlib import Path

import jinja2
import pyarrow as pa
import pyarrow.parquet as pq
import transformers
from support.cli import chat, chorus, write_rows

MESSAGES = chat("Hi,\nyou", "Hello", "Why?")["messages"]


def tokenize(model, source, *flags, code=0):
    done = chorus("tokenize", source, "--model", model, *flags, code=code)
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]]


def render(model, messages, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True, **options
    )


def with_parts(messages):
    return [
        m
        | {
            "content": [
                {"type": "text", "text": t, "image": None} for t in m["content"].split("\n")
            ]
        }
        for m in messages
    ]


def test_every_form_of_a_chat_gives_the_same_prompt(llama):
    names = {"user": "human", "assistant": "gpt"}
    sharegpt = [{"from": names[m["role"]], "value": m["content"]} for m in MESSAGES]
    forms = [MESSAGES, with_parts(MESSAGES), sharegpt]
    write_rows([{"talk": form} for form in [*forms, json.dumps(MESSAGES)]])
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows([["id", " Talk"], *([1, json.dumps(form)] for form in forms)])
    for i, form in enumerate(forms):
        pq.write_table(pa.table({"talk": [form]}), f"{i}.parquet")
    for source in ("in.jsonl", "in.csv", "?.parquet"):
        rows = tokenize(llama, source, "--messages-column", "talk")
        assert {row["prompt_text"] for row in rows} == {render(llama, MESSAGES)}
    until = ["--messages-column", "talk", "--messages-until-role", "gpt"]
    rows = tokenize(llama, "in.jsonl", *until)
    assert {row["prompt_text"] for row in rows} == {render(llama, MESSAGES[:2])}


def test_a_template_that_takes_parts_gets_them(llama):
    template = "{% for m in messages %}{% if m.content is string %}{{ m.content }}{% else %}"
    template += "{{ m.content | map(attribute='text') | join('+') }}{% endif %}{% endfor %}"
    Path("t.jinja").write_text(template)
    messages = with_parts(MESSAGES)
    (row,) = tokenize(llama, write_rows([{"messages": messages}]), "--chat-template", "t.jinja")
    assert row["prompt_text"] == render(llama, messages, chat_template=template)


def test_media_and_missing_roles_are_error_rows(llama):
    parts = [
        {"type": "image_url", "image_url": {"url": "x"}},
        {"type": "image", "text": "a caption"},
        {"type": "text", "text": "a", "audio": "x.wav"},
    ]
    rows = [{"messages": [{"role": "user", "content": ["Look", part]}]} for part in parts]
    rows += [{"messages": [{"role": "user", "content": "Look", "images": ["x.png"]}]}]
    rows += [{"messages": [{"role": "tool", "content": parts[:1]}, *MESSAGES]}]
    rows += [{"messages": MESSAGES[1:2]}, {"messages": str(MESSAGES)}, {"messages": MESSAGES}]
    out = tokenize(llama, write_rows(rows), "--messages-until-role", "user", code=3)
    *media, no_role, python, good = (row["tokenize_meta"]["error"] for row in out)
    assert all("not text" in error for error in media) and "role user" in no_role
    assert "json.dumps" in python and good == ""


def test_cells_hold_json_and_may_be_empty(llama):
    with open("in.csv", "w", newline="") as file:
        table = [["Messages", "Prompt", "SAMPLING"], ["", "a", '{"n": 2, "temperature": 1}']]
        csv.writer(file).writerows([*table, ["", json.dumps(MESSAGES), '{"max_tokens": 1}']])
    done = chorus("generate", "in.csv", "-", "--model", llama, "--return-token-ids")
    rows = [json.loads(line) for line in done.stdout.split("\n")[:-1]]
    assert [row["response_meta"]["sample"] for row in rows] == [0, 1, 0]
    assert list(rows[0])[:3] == table[0] and rows[0]["Messages"] == ""
    (wanted,) = tokenize(llama, write_rows([{"messages": MESSAGES}]))
    assert rows[2]["response_meta"]["prompt_token_ids"] == wanted["prompt_token_ids"]


def test_a_prompt_template(llama):
    source = "{% if hint %}{% set lead = hint %}{% else %}{% set lead = 'Say' %}{% endif %}"
    source += "{{ lead }}: {{ row['The question'] }} {{ options | join(' or ') }}\n"
    Path("p.jinja").write_text(source)
    rows = [{"hint": hint, "The question": "{{ 1 }}?", "options": [1, 2]} for hint in ("Go", None)]
    texts = [jinja2.Template(source).render(**row, row=row) for row in rows]
    bad = [{"hint": "a", "The question": "b"}, rows[0] | {"The question": None}]
    flags = ["--prompt-template", "p.jinja"]
    out = tokenize(llama, write_rows(rows + bad), *flags, code=3)
    assert [row["prompt_text"] for row in out[:2]] == [
        render(llama, chat(t)["messages"]) for t in texts
    ]
    assert "'options' is undefined; its columns are hint" in out[2]["tokenize_meta"]["error"]
    assert "null" in out[3]["tokenize_meta"]["error"]
    assert tokenize(llama, write_rows(rows), *flags, "--no-chat")[0]["prompt_text"] == texts[0]

    job = ["generate", write_rows(rows), "out.jsonl", "--model", llama, *flags, "--max-tokens", 2]
    chorus(*job, ranks=2)
    Path("p.jinja").write_text("{{ hint }}")
    assert "the prompt template changed" in chorus(*job, code=2).stderr
    Path("p.jinja").write_text("{{ hnit }}")
    assert "'hnit' is undefined" in chorus(*job, "--overwrite", code=2).stderr
