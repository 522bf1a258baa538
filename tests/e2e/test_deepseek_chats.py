"""DeepSeek-V3.2 and V4 have no chat template. The prompts here are laid out as their encoders'."""

import json

import pytest
from support.cli import chorus, write_rows
from support.models import copy_model
from test_chat_templates import call, run_chorus, say

# Stands for the published file, of which chorus reads only these constants.
ENCODER = '''
raise SystemExit("never run")
REASONING_EFFORT_MAX = (
    "Think \\"hard\\".\\n"
    "Harder.\\n"
)
TOOLS_TEMPLATE = """Use "<{dsml_token}x>" after {thinking_end_token}:
{tool_schemas}
"""
TOOLS_SYSTEM_TEMPLATE = """{thinking_start_token} of {tool_schemas}"""
'''
FILES = {"deepseek_v32": "encoding_dsv32.py", "deepseek_v4": "encoding_dsv4.py"}
BOS, EOS, USER, BOT = (
    "<｜begin▁of▁sentence｜>",
    "<｜end▁of▁sentence｜>",
    "<｜User｜>",
    "<｜Assistant｜>",
)
TOOLS = [{"type": "function", "function": {"name": name}} for name in "fé"]
SCHEMAS = '{"name": "f"}\n{"name": "é"}'
CHAT = [
    say("system", "S"),
    say("user", "Q1"),
    say("assistant", "A1", reasoning_content="R1"),
    say("user", "Q2"),
    say(
        "assistant",
        "",
        reasoning_content="R2",
        tool_calls=[call("f", {"a": "x", "b": [1]}, 1), call("é", {}, 2)],
    ),
    say("tool", "two", tool_call_id="call00002"),
    say("tool", "one", tool_call_id="call00001"),
]
CALLS = (
    '<｜DSML｜invoke name="f">\n'
    '<｜DSML｜parameter name="a" string="true">x</｜DSML｜parameter>\n'
    '<｜DSML｜parameter name="b" string="false">[1]</｜DSML｜parameter>\n'
    '</｜DSML｜invoke>\n<｜DSML｜invoke name="é">\n\n</｜DSML｜invoke>'
)


def add_encoder(folder, model_type):
    (folder / "encoding").mkdir()
    (folder / "encoding" / FILES[model_type]).write_text(ENCODER)


def render(folder, messages, tools=None, **arguments):
    request = {"messages": messages, "tools": tools, "arguments": arguments}
    return run_chorus([{"folder": str(folder), "file": "", "requests": [request]}])[0][0]


@pytest.mark.parametrize("model_type", FILES)
def test_only_tools_need_the_encoder(tmp_path, model_type):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    start = f"{BOS}S{USER}Q1{BOT}</think>A1{EOS}{USER}Q2{BOT}"
    assert render(tmp_path, CHAT[:4]) == start + "</think>"
    assert render(tmp_path, CHAT[:4], thinking=True) == start + "<think>"
    assert render(tmp_path, CHAT[:4], enable_thinking=True) == start + "<think>"
    assert f"encoding/{FILES[model_type]}" in render(tmp_path, CHAT[:4], TOOLS)["error"]


def test_v32_with_tools(tmp_path):
    add_encoder(tmp_path, "deepseek_v32")
    assert render(tmp_path, CHAT, TOOLS, thinking=True) == (
        f"{BOS}S\n\n<think> of {SCHEMAS}{USER}Q1{BOT}</think>A1{EOS}{USER}Q2{BOT}<think>R2</think>"
        f"\n\n<｜DSML｜function_calls>\n{CALLS}\n</｜DSML｜function_calls>{EOS}\n\n<function_results>"
        "\n<result>two</result>\n<result>one</result>\n</function_results>\n\n<think>"
    )


def test_v4_with_tools(tmp_path):
    add_encoder(tmp_path, "deepseek_v4")
    assert render(tmp_path, CHAT, TOOLS, thinking=True, reasoning_effort="max") == (
        f'{BOS}Think "hard".\nHarder.\nS\n\nUse "<｜DSML｜x>" after </think>:\n{SCHEMAS}\n'
        f"{USER}Q1{BOT}<think>R1</think>A1{EOS}{USER}Q2{BOT}<think>R2</think>"
        f"\n\n<｜DSML｜tool_calls>\n{CALLS}\n</｜DSML｜tool_calls>{EOS}{USER}"
        f"<tool_result>one</tool_result>\n\n<tool_result>two</tool_result>{BOT}<think>"
    )


def test_a_converted_model_keeps_its_encoder_and_can_call(llama):
    model = copy_model(llama)
    config = json.loads((model / "tokenizer_config.json").read_text())
    config.pop("chat_template", None)
    (model / "tokenizer_config.json").write_text(json.dumps(config))
    (model / "chat_template.jinja").unlink(missing_ok=True)
    add_encoder(model, "deepseek_v4")
    chorus("convert", "--model", model, "--output", "saved")
    rows = write_rows([{"messages": CHAT[:2], "tools": TOOLS}])
    flags = ["--megatron-model-path", "saved", "--tool-choice", "f", "--parse-tool-calls"]
    row = json.loads(chorus("generate", rows, "-", *flags).stdout)
    assert row["response_tool_calls"] == [{"name": "f", "arguments": "{}"}]
