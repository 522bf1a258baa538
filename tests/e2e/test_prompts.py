"""`chorus tokenize` shows the prompts that transformers would build."""

import json
from pathlib import Path

import pytest
from check_output import load_tokenizer
from support.cli import chat, chorus, generate, write_rows
from support.machine import hub_model
from support.models import REAL_MODELS, copy_model
from support.tokenizer_samples import seeded_strings
from tokenizers import processors

TOOLS = [{"type": "function", "function": {"name": "météo", "z": {"b": "<a>&'", "a": [1.0]}}}]


def tokenize(model, rows, *flags, code=0):
    done = chorus("tokenize", write_rows(rows), "--model", model, *flags, code=code)
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]], done.stderr


def texts(model, rows, *flags):
    return [row["prompt_text"] for row in tokenize(model, rows, *flags)[0]]


def render(model, row, **arguments):
    arguments.setdefault("add_generation_prompt", "continue_final_message" not in arguments)
    return load_tokenizer(model).apply_chat_template(row["messages"], tokenize=False, **arguments)


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_tokenizers_end_to_end(name):
    model, strings = hub_model(name), [*seeded_strings(1, 2000), "a" * 131_072]
    rows, _ = tokenize(model, [{"text": text} for text in strings])
    expected = load_tokenizer(model)(strings, add_special_tokens=False).input_ids
    assert [row["prompt_token_ids"] for row in rows] == expected
    assert [row["prompt_text"] for row in rows] == strings


def test_tools_reach_a_real_template():
    model, row = hub_model(REAL_MODELS[2]), chat("Quel temps?") | {"tools": TOOLS}
    assert texts(model, [row]) == [render(model, row, tools=TOOLS)]


def test_a_chat_gets_one_bos(llama):
    model, tokenizer = copy_model(llama), load_tokenizer(llama)
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
    )
    tokenizer.chat_template = "{{ bos_token }}" + tokenizer.chat_template
    tokenizer.save_pretrained(model)

    def bos_counts(*flags):
        rows, _ = tokenize(model, [chat("Hi"), "Hi"], *flags)
        return [row["prompt_token_ids"].count(0) for row in rows]

    assert bos_counts("--no-add-special-tokens") == [1, 0]
    assert bos_counts() == bos_counts("--add-special-tokens") == [1, 1]
    assert bos_counts("--add-special-tokens", "--chat") == [1, 1]


@pytest.mark.parametrize("start", ["", "The answer is ", "Well"])
def test_continuing_the_final_message(llama, start):
    row = chat("Why?", start)
    expected = render(llama, row, continue_final_message=True)
    assert texts(llama, [row], "--continue-final-message") == [expected]


def test_flags_that_shape_a_chat(llama):
    system = {"role": "system", "content": "Be brief."}
    own = {"messages": [system | {"content": "Own."}, *chat("Hi")["messages"]]}
    expected = render(llama, {"messages": [system, *chat("Hi")["messages"]]})
    assert texts(llama, ["Hi", chat("Hi"), own], "--system", "Be brief.") == [
        expected,
        expected,
        render(llama, own),
    ]
    long = chat("a", "b", "c", "d")
    assert texts(llama, [long], "--messages-until-role", "user") == [
        render(llama, chat("a", "b", "c"))
    ]


def test_named_columns(llama):
    row, wrapped = {"q": "Hi", "text": "no", "c": chat("Hi")["messages"]}, render(llama, chat("Hi"))
    assert texts(llama, [row], "--prompt-column", "q") == [wrapped]
    assert texts(llama, [row], "--prompt-column", "q", "--no-chat") == ["Hi"]
    assert texts(llama, [row], "--messages-column", "c") == [wrapped]
    assert texts(llama, [row], "--prompt-column", "Q") == [wrapped]
    assert "q, text, c" in tokenize(llama, [row], "--prompt-column", "z", code=2)[1]


def test_another_template_and_its_arguments(llama):
    Path("t.jinja").write_text("{{ a }}{{ b }}{{ messages[0].content }}{{ eos_token }}")
    rows = [chat("-"), chat("-") | {"chat_template_kwargs": {"b": 3}}]
    flags = ["--chat-template", "t.jinja", "--chat-template-kwargs", '{"a": 1, "b": 2}']
    assert texts(llama, rows, *flags) == ["12-<|im_end|>", "13-<|im_end|>"]


def test_a_missing_or_broken_template_spoils_only_chats(llama):
    model = copy_model(llama)
    (model / "chat_template.jinja").write_text("{% if %}")
    for cause in ("chat_template.jinja", "--chat-template"):
        rows, _ = tokenize(model, ["Hi", chat("Hi")], code=3)
        assert rows[0]["tokenize_meta"]["error"] == ""
        assert cause in rows[1]["tokenize_meta"]["error"]
        (model / "chat_template.jinja").unlink(missing_ok=True)
    assert "--chat-template" in tokenize(model, ["Hi"], "--chat", code=2)[1]


def test_tokenized_rows_generate_the_same_and_need_no_weights(llama):
    model, rows = copy_model(llama), [chat("Hi"), {"prompt": "Hi", "prompt_token_ids": None}]
    (model / "model.safetensors").unlink()
    tokenized, flags = tokenize(model, rows)[0], ["--max-new-tokens", 9]
    assert generate(llama, tokenized, *flags).responses == generate(llama, rows, *flags).responses


def test_another_tokenizer(llama):
    other = hub_model(REAL_MODELS[1])
    for path in (other, other / "tokenizer.json"):
        rows, _ = tokenize(llama, ["Hello world"], "--tokenizer", path)
        assert rows[0]["prompt_token_ids"] == load_tokenizer(other).encode("Hello world")


def test_a_plain_line_among_json_rows_gets_a_notice(llama):
    write_rows([chat("Hi"), "```", "// note"], "in.txt")
    stderr = chorus("tokenize", "in.txt", "--model", llama).stderr
    assert "in.txt line 2 is not a JSON object" in stderr and "line 3" not in stderr
    assert "notice" not in tokenize(llama, [chat("Hi")])[1]
