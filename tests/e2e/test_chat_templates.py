"""Chat templates and the Jinja language, compared with transformers and jinja2."""

import copy
import datetime
import importlib.util
import json
import os
import random
import re
import subprocess
import warnings
from pathlib import Path

import pytest
import tokenizers
import transformers
from support.machine import ROOT, built, hub_model
from transformers.utils import chat_template_utils

EPOCH = 1_709_600_523
TRL_TEMPLATES = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"


@pytest.fixture(autouse=True)
def fixed_time(monkeypatch):
    class FixedClock:
        @staticmethod
        def now():
            return datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=EPOCH)

    monkeypatch.setattr(chat_template_utils, "datetime", FixedClock)


def run_chorus(jobs):
    done = subprocess.run(
        [built("render_chat")],
        input="".join(json.dumps(job) + "\n" for job in jobs).encode(),
        stdout=subprocess.PIPE,
        env=os.environ | {"SOURCE_DATE_EPOCH": str(EPOCH)},
        check=True,
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return error


def agree(ours, theirs):
    return isinstance(ours, dict) if isinstance(theirs, Exception) else ours == theirs


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def call(name, arguments, number=1):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def tool(name, description, properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


WEATHER = tool(
    "weather",
    "Météo for <city> & 'région' 天気",
    {
        "city": {"type": "string", "description": 'A name such as "Zürich"'},
        "unit": {"type": "string", "description": "°", "enum": ["°C", "°F"], "default": "°C"},
    },
)
SEARCH = tool(
    "search",
    "Finds rows\nwhere a < b",
    {
        "where": {
            "type": "object",
            "description": "Nested",
            "properties": {
                "z": {"type": "number", "description": "Last", "minimum": 1e-7},
                "a": {"type": ["string", "null"], "description": "First", "nullable": True},
            },
            "required": ["z"],
        },
        "ids": {"type": "array", "description": "Ids", "items": {"type": "integer"}},
        "limit": {"type": "integer", "description": "At most", "maximum": 2**64 - 1},
        "either": {"description": "Any", "oneOf": [{"type": "boolean"}, {"type": "string"}]},
    },
)
SYSTEM = say("system", " Be brief. ")
ASK = say("user", "Weather in 東京 <now>?\n")
TURNS = [ASK, say("assistant", "  Sunny ☀️ "), say("user", "And {{ tomorrow }}?")]
ONE_CALL = [call("weather", {"unit": "°C", "city": "<Zürich>"})]
TWO_CALLS = [
    *ONE_CALL,
    call("search", {"where": {"z": 1.0, "a": None}, "ids": [1, 2], "either": True}, 2),
]
RESULT = say("tool", '{"t": "21 °C"}', name="weather", tool_call_id="call00001")
SECOND_RESULT = say("tool", "a < b", name="search", tool_call_id="call00002")
THOUGHT = say("assistant", "Rain.", reasoning_content="\nClouds…\n")

CHATS = [
    {"messages": [ASK]},
    {"messages": [say("user", "")]},
    {"messages": [SYSTEM]},
    {"messages": [SYSTEM, *TURNS]},
    {"messages": [say("developer", "No lists."), ASK, ASK, SYSTEM]},
    {"messages": TURNS[:2], "arguments": {"add_generation_prompt": False}},
    {"messages": [say("system", parts("Hi")), say("user", parts("a ", " b"))]},
    {"messages": [say("user", [{"type": "image"}, *parts("This?")]), say("assistant", parts("A"))]},
    {"messages": [ASK, THOUGHT, ASK]},
    {"messages": [ASK, say("assistant", "Rain.", thinking="Hm", reasoning="Other")]},
    {"messages": [ASK, say("assistant", "Rain.", reasoning="Hm", tool_calls=None)]},
    {"messages": [ASK, say("assistant", "<think>\nHm\n</think>\n\nRain.")] * 2},
    {"messages": TURNS, "arguments": {"enable_thinking": False, "thinking": False}},
    {"messages": [SYSTEM, ASK], "arguments": {"enable_thinking": True, "reasoning_effort": "high"}},
    {"messages": [ASK], "arguments": {"bos_token": "<B>", "date_string": "1 May", "eos_token": ""}},
    {"messages": [ASK], "arguments": {"documents": [{"title": "T", "text": "é < x"}]}},
    {"messages": [ASK], "arguments": {"tools": [WEATHER]}},
    {"messages": [ASK], "tools": []},
    {"messages": [SYSTEM, ASK], "tools": [WEATHER, SEARCH]},
    {"messages": [ASK, say("assistant", None, tool_calls=ONE_CALL), RESULT], "tools": [WEATHER]},
    {
        "messages": [ASK, say("assistant", "", tool_calls=ONE_CALL), RESULT, THOUGHT, ASK],
        "tools": [WEATHER],
    },
    {
        "messages": [ASK, THOUGHT | {"tool_calls": TWO_CALLS}, RESULT, SECOND_RESULT],
        "tools": [WEATHER, SEARCH],
    },
    {"messages": [ASK, say("assistant", "", tool_calls=[call("weather", '{"city": "é"}')])]},
    {"messages": [ASK, say("assistant", "", tool_calls=ONE_CALL), say("tool", {"t": [21.5]})]},
    {"messages": [ASK, say("assistant", "It is")], "continue": True},
    {"messages": [ASK, say("assistant", "It is ")], "continue": True},
    {"messages": [*TURNS, say("assistant", "")], "continue": True},
    {"messages": [ASK, say("assistant", " \n")], "continue": True},
    {"messages": [ASK, say("assistant", parts("It", " is "))], "continue": True},
    {"messages": [ASK, THOUGHT], "continue": True},
    {"messages": [ASK, say("assistant", None)], "continue": True},
    {"messages": TURNS[:2], "continue": True, "arguments": {"add_generation_prompt": True}},
    {"messages": []},
    {"messages": ["text"]},
    {"messages": [{"content": 5}]},
    {"messages": [ASK], "tools": ["weather"]},
]


def apply_template(tokenizer, template, chat):
    continues = chat.get("continue", False)
    options = {"add_generation_prompt": not continues, "tools": chat.get("tools")}
    return tokenizer.apply_chat_template(
        chat["messages"],
        chat_template=template,
        tokenize=False,
        continue_final_message=continues,
        **options | chat.get("arguments", {}),
    )


def compare_chats(folder, files=(None,)):
    """Returns how many prompts each template rendered."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    jobs = [{"folder": str(folder), "file": str(file or ""), "requests": CHATS} for file in files]
    wrong, counts = [], []
    for file, results in zip(files, run_chorus(jobs), strict=True):
        template = file.read_text(encoding="utf-8") if file else None
        for number, (chat, ours) in enumerate(zip(CHATS, results, strict=True)):
            theirs = attempt(apply_template, tokenizer, template, chat)
            if not agree(ours, theirs):
                wrong.append(f"{file}, chat {number}:\n  {ours!r}\n  {theirs!r}")
        counts.append(sum(isinstance(ours, str) for ours in results))
    assert not wrong, f"{len(wrong)} differ:\n" + "\n".join(wrong[:10])
    return counts


def write_model(folder, files):
    vocabulary = tokenizers.models.WordLevel({"a": 0}, unk_token="a")
    tokenizers.Tokenizer(vocabulary).save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast"} | files.get("tokenizer_config.json", {})
    for name, content in (files | {"tokenizer_config.json": config}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def test_every_template_of_trl(tmp_path):
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    files = sorted(TRL_TEMPLATES.glob("*.jinja"))
    counts = compare_chats(write_model(tmp_path, {"tokenizer_config.json": tokens}), files)
    assert len(files) > 100
    assert min(counts) > 0
    assert sum(counts) > 0.6 * len(files) * len(CHATS)


@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"]
)
def test_real_model(name):
    assert compare_chats(hub_model(name))[0] > len(CHATS) / 2


SHOW = "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}|{{ boi }}|{{ messages }}"
NAMED = [{"name": name, "template": name} for name in ("rag", "tool_use", "default")]
TOKEN_MAP = {"bos_token": {"content": "<map>"}, "pad_token": "<p>", "eos_token": None}
TOKENS = {
    "bos_token": {"__type": "AddedToken", "content": "<s>"},
    "eos_token": "</s>",
    "pad_token": None,
    "add_bos_token": True,
    "image_token": "<image>",
    "extra_special_tokens": {"boi": "<boi>"},
    "chat_template": SHOW,
}
LAYOUTS = {
    "string": {"tokenizer_config.json": TOKENS},
    "token map wins": {"tokenizer_config.json": TOKENS, "special_tokens_map.json": TOKEN_MAP},
    "token map is stale": {
        "tokenizer_config.json": TOKENS | {"added_tokens_decoder": {}},
        "special_tokens_map.json": TOKEN_MAP,
    },
    "named": {"tokenizer_config.json": {"chat_template": NAMED}},
    "named, no default": {"tokenizer_config.json": {"chat_template": NAMED[:2]}},
    "file wins": {
        "tokenizer_config.json": {"chat_template": NAMED},
        "chat_template.jinja": "a\r\nfile\n",
        "chat_template.json": {"chat_template": "legacy"},
    },
    "additional": {
        "chat_template.jinja": "file",
        "additional_chat_templates/tool_use.jinja": "{{ tools|length }}",
        "additional_chat_templates/rag.jinja": "{% broken",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_where_templates_and_tokens_come_from(layout, tmp_path):
    assert compare_chats(write_model(tmp_path, LAYOUTS[layout]))[0] > 0


VARIABLES = {
    "n": 3,
    "zero": 0,
    "minus": -2,
    "f": 2.5,
    "yes": True,
    "null": None,
    "big": 2**64 - 1,
    "s": " Hello, World ",
    "u": "añ😀 ß<",
    "empty": "",
    "l": [1, 2, 3],
    "words": ["b", "A", "a", "é"],
    "nested": [[1, "x"], [], [None, 2.0]],
    "d": {"b": 1, "a": ["<é>", None], "C": {"x": 0.5}},
    "people": [
        {"name": "b", "age": 40, "pet": "cat"},
        {"name": "A", "age": 40},
        {"name": "c", "age": 7},
    ],
}


def render_with_jinja(source):
    variables = copy.deepcopy(VARIABLES)  # `indent` appends to a list before it fails on it.
    with warnings.catch_warnings(action="ignore"):
        return chat_template_utils._compile_jinja_template(source).render(variables)


def compare_snippets(sources, may_refuse=False):
    """Returns how many rendered."""
    wrong, rendered = [], 0
    jobs = [{"source": source, "requests": [VARIABLES]} for source in sources]
    for source, [ours] in zip(sources, run_chorus(jobs), strict=True):
        theirs = attempt(render_with_jinja, source)
        refused = may_refuse and isinstance(ours, dict) and ours["unsupported"]
        if not agree(ours, theirs) and not refused:
            wrong.append(f"{source}\n  {ours!r}\n  {theirs!r}")
        rendered += isinstance(ours, str)
    assert not wrong, f"{len(wrong)} differ:\n" + "\n".join(wrong[:30])
    return rendered


def test_language_snippets():
    lines = (ROOT / "tests/unit/chat/snippets.txt").read_text(encoding="utf-8").split("\n")
    sources = [line.replace("⏎", "\n") for line in lines if not line.startswith("##")]
    assert compare_snippets(sources) > 70


# Small grammars: each <name> becomes a random choice from that entry, and the first when the
# nesting is deep enough. The leaves are variables, which jinja2 cannot fold at compile time.
def choices(text):
    return [choice.strip(" ") for choice in re.split(r" ; |\n", text) if choice.strip(" ")]


EXPRESSIONS = {
    "any": choices("""
        <leaf> ; <leaf> ; <int> ; <str> ; <str> ; <list> ; <list> ; (<any> <op> <any>) ; (not <any>)
        (<any> if <any> else <any>) ; <any>[<any>] ; <any>[<int>:<int>] ; (<any>|<filter>)
        (<any>|<filter>) ; (<any> is <test>) ; (<int> <op> <int>) ; {<any>: <any>} ; d.get(<any>)
        (<str>|<filter>) ; (<list>|<filter>) ; (<list> <op> <list>) ; (<str> <op> <str>)"""),
    "leaf": [name for name in VARIABLES if name != "big"] + ["missing", "d.keys()", "d.items()"],
    "int": choices("""
        n ; zero ; minus ; yes ; (n - 2) ; (-<int>) ; (<int> + <int>) ; (<list>|length)
        <str>.find(<str>) ; <str>.rfind(<part>, <int>) ; <str>.count(<part>, <int>, <int>)"""),
    "part": choices("'l' ; '' ; ' ' ; 'ñ' ; ', ' ; '<' ; 'Hd '"),
    "str": choices("""
        s ; u ; u ; empty ; <str>[<int>:] ; <str>[<int>:<int>:<int>] ; <str>[::<int>] ; (<str>|safe)
        (<any> ~ <any>) ; (<str> + <str>) ; <str>.strip(<part>) ; <str>.rstrip() ; <str>.title()
        <str>.replace(<part>, <str>, <int>) ; <str>.join(<list>) ; (<any>|tojson) ; ('%s' % <any>)
        '{}{!r}'.format(<any>, <any>) ; <str>.center(<int> * 7) ; <str>.removeprefix(<part>)"""),
    "list": choices("""
        l ; words ; nested ; [<any>, <any>] ; (<any>, <any>) ; <list>[<int>::<int>] ; <str>.split()
        <str>.split(<part>) ; <str>.rsplit(<part>, <int>) ; <str>.partition(<part>) ; (<any>|list)
        <str>.rpartition(<part>) ; [<str>.startswith(<part>, <int>), <str>.endswith((<part>, u))]
        """),
    "op": choices("+ ; - ; * ; / ; // ; % ; ** ; == ; != ; < ; >= ; in ; not in ; and ; or"),
    "filter": choices("""
        length ; string ; trim ; upper ; lower ; capitalize ; title ; first ; last ; reverse|list
        sort ; unique|list ; min ; max ; sum ; join(<any>) ; int ; float ; abs ; round ; e
        items|list ; default(<any>) ; d(<any>, true) ; select|list ; reject('string')|list ; indent
        map('string')|list ; map(attribute=<int>)|list ; replace(<part>, <any>)
        tojson(indent=n) ; dictsort"""),
    "test": choices("""
        defined ; none ; string ; number ; integer ; float ; boolean ; true ; mapping ; sequence
        iterable ; callable ; odd ; lower ; upper ; escaped ; in(<any>) ; lt(<any>)"""),
}
STATEMENTS = {
    "body": choices("<show> ; <tag><body> ; <body><tag> ; <tag><tag><show>"),
    "show": choices("{{ <name> }}"),
    "tag": choices("""
        <show> ; <gap><show><gap> ; <[> set <name> = <value> <]> ; <[> set <name> = <value> <]>
        <[> if <name> <]><body><[> endif <]> ; <gap>{#<sign> note <sign>#}<gap>
        <[> if not <name> <]><body><[> elif <name> <]><body><[> else <]><body><[> endif <]>
        <[> for <name> in l if <name> != 2 <]><body><[> else <]><body><[> endfor <]>
        <[> set <name> <]><body><[> endset <]> ; <[> with <name> = <value> <]><body><[> endwith <]>
        <[> macro m(<name>=<value>) <]><body><[> endmacro <]><body>{{ m() }}
        <[> generation <]><body><[> endgeneration <]> ; <[> raw <]><gap>{{<gap><[> endraw <]>"""),
    "name": choices("n ; x ; y ; zero"),
    "value": choices("7 ; 8 ; <name> ~ '+'"),
    "[": choices("<gap>{%<sign>"),
    "]": choices("<sign>%}<gap>"),
    "sign": ["", "", "", "-", "+"],
    "gap": ["", "", " ", "\n", "\n  ", " \n\n", "a ", "\r\n\t"],
}


def expand(text, grammar, rng, depth):
    def choose(match):
        options = grammar[match[1]]
        recursive = any("<" in option and ">" in option for option in options)
        choice = options[0] if depth <= 0 and recursive else rng.choice(options)
        return expand(choice, grammar, rng, depth - 1)

    return re.sub(r"<(\w+|[][])>", choose, text)


def test_random_expressions():
    rng = random.Random(1)
    sources = [expand("{{ [<any>] }}", EXPRESSIONS, rng, rng.randint(2, 4)) for _ in range(6000)]
    assert compare_snippets(sources, may_refuse=True) > 3000


def test_random_scopes_and_white_space():
    rng = random.Random(2)
    sources = [expand("<tag><body>", STATEMENTS, rng, rng.randint(3, 5)) for _ in range(1000)]
    assert compare_snippets(sources) > 700
