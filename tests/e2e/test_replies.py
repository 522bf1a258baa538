"""Replies parsed by response templates, compared with transformers' parse_response."""

import json
import random

import pytest
import transformers
from support.chat_templates import template_named
from support.machine import hub_model
from support.replies import (
    FAR_TIDE,
    PING,
    ROUTE,
    TIDE,
    TOOLS,
    as_generated,
    message,
    parse_replies,
    render,
    save_model,
    trl_pairs,
)

TURNS = [
    {"content": "At noon.\n\nOr later, née 東京."},
    {"content": "At noon.", "thinking": "The moon is full.\nSo it is high."},
    {"calls": [TIDE]},
    {"calls": [PING]},
    {"calls": [ROUTE], "thinking": "I need a route."},
    {"calls": [FAR_TIDE], "content": "Let me look."},
    {"calls": [TIDE, ROUTE, PING], "content": "All three.", "thinking": "Hm."},
]


def rendered_turns(tokenizer):
    """(turn, prompt, reply) for each of TURNS that the chat template can print."""
    for turn in TURNS:
        for as_text in (False, True):
            if texts := render(tokenizer, message(**turn, arguments_as_text=as_text)):
                yield turn, *texts
                break


def reference(tokenizer, template, request):
    """transformers' message, or None if it raises an error."""
    if "text" in request:
        response = request["text"]
    else:
        response = request["tokens"] + ([request["end_token"]] if "end_token" in request else [])
    try:
        return tokenizer.parse_response(
            response or "", template, prefix=request["prompt"], tools=TOOLS
        )
    except (ValueError, KeyError):
        return None


def assert_same_message(ours, theirs, request):
    if theirs is None:
        assert list(ours) == ["error"], request
    else:  # as text, where 1 is neither 1.0 nor true
        assert json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True), request


def calls_of(parsed):
    return [(call["name"], call["arguments"]) for call in parsed["tool_calls"]]


def dumped(calls):
    return [(name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls]


def mutated(items, others, rng):
    """A text or a list of tokens with a few pieces cut, or put in from `others`."""
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randint(0, len(items)), rng.choice(others)
        start = rng.randrange(len(other))
        items = rng.choice(
            [
                items[:at],
                items[:at] + items[at + rng.randint(1, 6) :],
                items[:at] + other[start : start + rng.choice([1, 2, 12, 60])] + items[at:],
                items[:at] + other + items[at:],
            ]
        )
    return items


@pytest.mark.parametrize("name", trl_pairs())
def test_rendered_replies_parse_as_in_transformers(tmp_path, name):
    template, chat_templates = trl_pairs()[name]
    assert chat_templates
    for chat_template in chat_templates:
        tokenizer = save_model(tmp_path, chat_template)
        requests = [
            as_generated(tokenizer, prompt, tokenizer.encode(text))
            for _, prompt, text in rendered_turns(tokenizer)
        ]
        assert len(requests) >= 2
        parsed = parse_replies(tmp_path, requests, template)["replies"]
        for request, ours in zip(requests, parsed, strict=True):
            theirs = reference(tokenizer, template, request)
            assert_same_message(ours["message"], theirs, request)
            calls = [call["function"].values() for call in theirs.get("tool_calls", [])]
            assert (calls_of(ours), ours["call_error"]) == (dumped(calls), "")
            assert ours["reasoning"] == theirs.get("reasoning_content", theirs.get("thinking", ""))
            # A reply without calls keeps the white space around it.
            assert ours["answer"].strip() == theirs.get("content", "").strip()


@pytest.mark.parametrize("name", trl_pairs())
def test_mutated_replies_parse_as_in_transformers(tmp_path, name):
    template, chat_templates = trl_pairs()[name]
    tokenizer = save_model(tmp_path, chat_templates[0])
    turns = list(rendered_turns(tokenizer))
    texts = [text for _, _, text in turns]
    # Encoded a character at a time, the markers are spelled out and must not count.
    tokens = [tokenizer.encode(text) for text in texts]
    tokens += [[token for letter in text for token in tokenizer.encode(letter)] for text in texts]
    rng = random.Random(name)
    requests = []
    for _ in range(150):
        _, prompt, text = rng.choice(turns)
        requests.append({"prompt": prompt, "text": mutated(text, texts, rng)})
        request = as_generated(tokenizer, prompt, mutated(tokenizer.encode(text), tokens, rng))
        if "\ufffd" not in tokenizer.decode(request["tokens"]):
            requests.append(request)
        # A prompt may have begun the reply.
        cut = rng.choice(tokenizer(text, return_offsets_mapping=True)["offset_mapping"])[0]
        requests.append({"prompt": prompt + text[:cut], "text": text[cut:], "continued": True})
    parsed = parse_replies(tmp_path, requests, template)["replies"]
    for request, ours in zip(requests, parsed, strict=True):
        assert_same_message(ours["message"], reference(tokenizer, template, request), request)


CALL = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
TAGS = r"<(?P<key>\w+)(?: as=(?P<kind>\w+))?>(?P<value>.*?)</>"
# What trl's templates don't use: a field, and texts for it.
FIELDS = [
    ({"content": "int"}, ["12", " -0_7 ", "+3", "1.0", "123456789012345678901234567890"]),
    ({"content": "float", "repeats": True}, ["1.5", "1e3", "-.5", "1_0.", "0x10", "x"]),
    ({"content": "bool", "content_args": {"strip": False}}, ["True", "1", " true", "no"]),
    ({"repeats": True, "join": " + ", "optional": False}, ["a", " b ", ""]),
    ({"close": ["]", "]]", "]]]"], "content_args": {"strip": False}}, [" a", "b]", "c]]]]"]),
    (
        {
            "content": "json",
            "content_args": {"unquoted_keys": True, "string_delims": [["«", "»"], ["'", "'"]]},
        },
        ['{a: «x, b: "y"», é_1 : [1.0, \'z\'], "c": "{d: 1}"}', "«\n»", "{a: 1"],
    ),
    (
        {"content": "json", "transform_each": True, "transform": {"n": "{a.b}", "m": ["{c}", 1]}},
        ['[{"a": {"b": 1}, "c": null}, {"a": {"b": []}, "c": "x"}] ', "{}", "[1] ", '[{"a": 2}] '],
    ),
    (
        {
            "content": "kv-lines",
            "content_args": {"kv_sep": "=", "line_sep": ";", "value_parser": {"name": "int"}},
        },
        ["a = 1; b=2;;a=3; none", "a=x", "=4"],
    ),
    (
        {
            "open_pattern": r"\[\[(?P<name>\w+) ",
            "content": "kv-lines",
            "transform": CALL,
        },
        [
            "tide port: 7\ndays: 3.0\ndepth: 2\nmetric: FALSE",
            "tide days: 1e2\ndepth: 2.0\nmetric: 2",
            'route legs: [1]\nship: {"a": 1}\ncode: null',
        ],
    ),
    (
        {
            "close_pattern": r"\]\](?P<name>tide)?",
            "content": "xml-inline",
            "content_args": {"tag_pattern": TAGS, "merge_duplicates": True},
            "transform": CALL,
        },
        ["<days>1</><days>x</><days> 3</><port>4</>]]tide", "<a>1</>"],
    ),
    (
        {
            "content": "xml-inline",
            "content_args": {
                "tag_pattern": TAGS,
                "value_parser": {"name": "text"},
                "value_parser_by": {"group": "kind", "parsers": {"j": {"name": "json"}, "r": None}},
            },
        },
        ["<a as=j>[1, 2]</> <b> 3 </><c as=r> 4 </><d as=x> 5 </>", "<a as=j>x</>"],
    ),
    (
        {
            "close": "]]!",
            "content": "python-call-list",
            "transform_each": True,
            "transform": {"function": {"name": "{name}", "arguments": "{arguments}"}},
        },
        [
            r"""[tide(port='it\'s "\u00e9\ud83d\ude00"', days="3", metric=True), a.b-c()]]]!""",
            "[route(legs=[1, -2.5e3, None, {'a': [false]}], ship={} )]]]!",
            "[f(a=1,)]]]!",
            "[f(a=1, a=2)]]]!",
            "[f(a=9007199254740991, b=9007199254740992)]]]!",
        ],
    ),
]


@pytest.mark.parametrize(("field", "bodies"), FIELDS)
def test_every_key_of_a_template(tmp_path, field, bodies):
    markers = {"open": "[[", "close": "]]"}
    markers = {key: text for key, text in markers.items() if f"{key}_pattern" not in field}
    template = {
        "version": 1,
        "defaults": {"role": "assistant", "rest": ""},
        "start_anchor": ["A:", "Answer:"],
        "fields": {"value": markers | field, "rest": {"close_pattern": r"\u00b6|\Z"}},
    }
    tokenizer = save_model(tmp_path, None)
    texts = [f"so [[{body}]] ¶then" for body in bodies]
    rng = random.Random(0)
    texts += [mutated(rng.choice(texts), texts, rng) for _ in range(300)]
    requests = [{"prompt": "A: [[ Answer: well", "text": text} for text in texts]
    parsed = parse_replies(tmp_path, requests, template)["replies"]
    assert "value" in parsed[0]["message"]
    for request, ours in zip(requests, parsed, strict=True):
        assert_same_message(ours["message"], reference(tokenizer, template, request), request)


BUILT_IN = {
    "hermes": ["qwen2_5", "qwen3", "qwen3_instruct_2507", "qwen3_thinking_2507", "qwen3_vl"],
    "qwen-xml": ["qwen3_coder", "qwen3_5_think", "qwen3_5_nothink", "qwen3_6", "nemotron_3_nano"],
    "llama3": ["llama3_1", "llama3_2"],
    "mistral": ["mistral_medium_3_5", "mistral_large_4"],
    "deepseek-v3": ["deepseekv3", "deepseekv3_v2", "deepseekv3_v4"],
    "deepseek-v3.1": ["deepseekv3_v5", "deepseekv3_v6"],
    "deepseek-dsml": ["deepseekv4_1_flash"],
    "harmony": ["gptoss"],
    "gemma4": ["gemma4_v10", "gemma4"],
    "glm": ["glm4moe", "glm4_7", "glm5", "glm5_2"],
    "minimax-m2": ["minimax_m2"],
    "nemotron-list": ["nemotron_nano_2"],
    "olmo3": ["olmo3_instruct", "olmo3_instruct_v3"],
}


def assert_calls_come_back(folder, tokenizer, name):
    turns = list(rendered_turns(tokenizer))
    requests = [
        as_generated(tokenizer, prompt, tokenizer.encode(text)) for _, prompt, text in turns
    ]
    result = parse_replies(folder, requests)
    assert result["name"] == name and result["grammar"].get("type") == "sequence"
    assert sum("calls" in turn for turn, _, _ in turns) >= 3
    for (turn, _, text), ours in zip(turns, result["replies"], strict=True):
        calls = turn.get("calls", [])
        if name == "gemma4":  # its template sorts the keys
            calls = [(tool, dict(sorted(arguments.items()))) for tool, arguments in calls]
        assert (calls_of(ours), ours["call_error"]) == (dumped(calls), "")
        if name == "harmony" and calls and "content" in turn:  # its template prints it as thinking
            turn = {"thinking": turn["content"]}
        for key, our_key in [("content", "answer"), ("thinking", "reasoning")]:
            printed = turn.get(key, "") if turn.get(key, "") in text else ""
            assert ours[our_key].strip() == printed


@pytest.mark.parametrize(
    ("name", "file"), [(name, file) for name, files in BUILT_IN.items() for file in files]
)
def test_a_family_gets_its_built_in_template(tmp_path, name, file):
    tokenizer = save_model(tmp_path, template_named(file))
    assert_calls_come_back(tmp_path, tokenizer, name)


def streamed_formats():
    for name, (template, chat_templates) in trl_pairs().items():
        yield pytest.param(template, chat_templates[0], id=name)
    for name, files in BUILT_IN.items():
        yield pytest.param(None, template_named(files[0]), id=name)


@pytest.mark.parametrize(("template", "chat_template"), list(streamed_formats()))
def test_a_stream_keeps_up_and_takes_nothing_back(tmp_path, template, chat_template):
    tokenizer = save_model(tmp_path, chat_template)
    turns = list(rendered_turns(tokenizer))
    tokens = [tokenizer.encode(text) for _, _, text in turns]
    requests = [
        as_generated(tokenizer, prompt, ids) | {"stream": {}}
        for (_, prompt, _), ids in zip(turns, tokens, strict=True)
    ]
    spelled = [[id for letter in text for id in tokenizer.encode(letter)] for _, _, text in turns]
    rng = random.Random(0)
    for _ in range(40):
        ids = mutated(rng.choice(tokens), tokens + spelled, rng)[:200]
        switches = {key: rng.random() < 0.7 for key in ("splits_reasoning", "parses_calls")}
        requests.append(as_generated(tokenizer, turns[0][1], ids) | {"stream": switches})
    parsed = parse_replies(tmp_path, requests, template)["replies"]
    assert {reply["streamed"]["problem"] for reply in parsed} == {""}
    for (turn, _, _), reply in zip(turns, parsed, strict=False):
        assert reply["streamed"]["reasoning"] == reply["reasoning"]
        # White space at the start stays only if no call follows, so such an answer must wait.
        if "calls" not in turn and not reply["answer"][0].isspace():
            assert reply["streamed"]["answer"].strip() == turn["content"]


HARMONY_CALL = '<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{"days": 3}'
KIMI_CALL = "<|tool_call_begin|>functions.{}<|tool_call_argument_begin|>{}<|tool_call_end|>"


@pytest.mark.parametrize(
    ("file", "text", "answer", "reasoning", "calls"),
    [
        (
            "gptoss",
            "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary"
            f"<|message|>Looking.<|end|><|start|>assistant{HARMONY_CALL}<|call|>",
            "Looking.",
            "Hm",
            [("tide", {"days": 3})],
        ),
        (
            "gptoss",
            "<|channel|>analysis to=browser.find code<|message|>{}<|call|>",
            "",
            "",
            [("browser.find", {})],
        ),
        ("gptoss", "<|channel|>final <|constrain|>json<|message|>{}<|return|>", "{}", "", []),
        (
            "gptoss",
            "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>fin",
            "",
            "Hm",
            [],
        ),
        (
            "kimi_k2",
            "<think>Hm</think>So.<|tool_calls_section_begin|>"
            + KIMI_CALL.format("tide:0", '{"days": 3}')
            + KIMI_CALL.format("ping:1", "{}")
            + "<|tool_calls_section_end|><|im_end|>",
            "So.",
            "Hm",
            [("tide", {"days": 3}), PING],
        ),
        (
            "phi4_mini",
            '<|tool_call|>[{"name": "ping", "arguments": {}}]<|/tool_call|>',
            "",
            "",
            [PING],
        ),
        ("minimax_m2", 'Write <invoke name="ping">.', 'Write <invoke name="ping">.', "", []),
    ],
)
def test_replies_that_no_chat_template_prints(tmp_path, file, text, answer, reasoning, calls):
    tokenizer = save_model(tmp_path, template_named(file))
    request = as_generated(tokenizer, "", tokenizer.encode(text)) | {"stream": {}}
    (ours,) = parse_replies(tmp_path, [request])["replies"]
    assert (ours["answer"], ours["reasoning"], calls_of(ours)) == (answer, reasoning, dumped(calls))
    assert ours["call_error"] == ours["streamed"]["problem"] == ""


def test_a_character_that_was_cut_off_stays_in_the_thinking(tmp_path):
    tokenizer = save_model(tmp_path, template_named("gptoss"))
    tokens = tokenizer.encode("<|channel|>analysis<|message|>東")[:-1]
    tokens += tokenizer.encode("<|end|><|start|>assistant<|channel|>final<|message|>Yes")
    (ours,) = parse_replies(tmp_path, [{"tokens": tokens, "stream": {}}])["replies"]
    assert (ours["answer"], ours["reasoning"], ours["streamed"]["problem"]) == ("Yes", "\ufffd", "")


def test_granite_4_gets_its_built_in_template():
    folder = hub_model("ibm-granite/granite-4.0-350m")
    assert_calls_come_back(folder, transformers.AutoTokenizer.from_pretrained(folder), "hermes")


@pytest.mark.parametrize("file", ["smollm2", "gemma3", "phi4", "llama3"])
def test_other_families_get_none(tmp_path, file):
    save_model(tmp_path, template_named(file))
    result = parse_replies(tmp_path, [])
    assert result["name"] == "none" and "--response-template" in result["grammar"]["error"]


@pytest.mark.parametrize("name", trl_pairs())
def test_a_tokenizers_own_template_gives_a_grammar_or_says_why_not(tmp_path, name):
    template, chat_templates = trl_pairs()[name]
    for chat_template in chat_templates:
        tokenizer = save_model(tmp_path, chat_template, response_template=template)
        result = parse_replies(tmp_path, [])
        assert result["name"] == "the tokenizer's"
        if "tool_calls" not in template["fields"]:
            assert "doesn't know how this model writes calls" in result["grammar"]["error"]
        elif name.startswith("lfm2") and "='Brest'" in render(tokenizer, message(calls=[TIDE]))[1]:
            assert "no grammar for calls that are written like" in result["grammar"]["error"]
        else:
            assert result["grammar"].get("type") == "sequence", result["grammar"]
