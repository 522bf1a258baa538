"""Replies as real chat templates print them, and the program that parses them with chorus."""

import functools
import json
import subprocess
import types

import transformers
from support.chat_templates import TRL_TEMPLATES
from support.machine import built
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from trl import chat_template_utils as trl

# The markers of all families, as special or plain as they are in their own tokenizers.
END_TOKENS = [
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|return|>",
    "<|call|>",
    "<turn|>",
    "<|tool_response>",
    "</s>",
    "<｜end▁of▁sentence｜>",
    "<|user|>",
    "<|observation|>",
    "<|end_of_text|>",
    "</assistant>",
    "<|endoftext|>",
    "[e~[",
    "<SPECIAL_12>",
]
SPECIAL = END_TOKENS + [
    "<s>",
    "<|im_start|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|python_tag|>",
    "<|start|>",
    "<|end|>",
    "<|channel|>",
    "<|message|>",
    "<|constrain|>",
    "<|turn>",
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    '<|"|>',
    "<|assistant|>",
    "<|tool_call|>",
    "[TOOL_CALLS]",
    "[ARGS]",
    "[CALL_ID]",
    "[INST]",
    "[/INST]",
    "[THINK]",
    "[/THINK]",
    "<|start_of_role|>",
    "<|end_of_role|>",
]
PLAIN = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<arg_key>",
    "</arg_key>",
    "<arg_value>",
    "</arg_value>",
    "<|tool_call_start|>",
    "<|tool_call_end|>",
    "<｜Assistant｜>",
    "<｜tool▁calls▁begin｜>",
    "<｜tool▁calls▁end｜>",
    "<｜tool▁call▁begin｜>",
    "<｜tool▁call▁end｜>",
    "<｜tool▁sep｜>",
    "｜DSML｜",
]


def tool(name, **types_by_name):
    properties = {key: {"type": kind, "description": key} for key, kind in types_by_name.items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": "A tool", "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool("tide", port="string", days="integer", depth="number", metric="boolean"),
    tool("route", legs="array", ship="object", code="string"),
    tool("ping"),
]
TIDE = ("tide", {"port": "Brest", "days": 3, "depth": 1.5, "metric": True})
FAR_TIDE = ("tide", {"port": "東京 ⚓ é", "days": -12})
ROUTE = ("route", {"legs": [1, ["a", 2.5e-7]], "ship": {"a": {"b": "ü, c: d"}}, "code": "007"})
PING = ("ping", {})


def message(content="", thinking="", calls=(), arguments_as_text=False):
    result = {"role": "assistant", "content": content}
    if thinking:
        result |= dict.fromkeys(["reasoning_content", "thinking"], thinking)
    for index, (name, arguments) in enumerate(calls):
        shown = json.dumps(arguments, ensure_ascii=False) if arguments_as_text else arguments
        function = {"name": name, "arguments": shown}
        call = {"id": f"abcdefgh{index}", "type": "function", "function": function}
        result.setdefault("tool_calls", []).append(call)
    return result


def save_model(folder, chat_template, **settings):
    """Saves and returns a tokenizer with a token for each byte and for each marker."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    backend.add_tokens([AddedToken(token, normalized=False) for token in PLAIN])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="</s>",
        chat_template=chat_template,
        **settings,
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def render(tokenizer, reply):
    """The prompt and what the model would write, or None if the template has no such turn."""
    chat = [{"role": "user", "content": "When is the tide?"}]
    apply = functools.partial(tokenizer.apply_chat_template, tools=TOOLS, tokenize=False)
    try:
        prompt, whole = apply(chat, add_generation_prompt=True), apply([*chat, reply])
    except Exception:
        return None
    # Some templates begin the thinking in a prompt, and print a finished turn in another way.
    for opening in ["", "<think>\n", "<think>", "<|channel>thought\n<channel|>"]:
        if whole.startswith(start := prompt.removesuffix(opening)):
            text = whole[len(start) :]
            if not opening.startswith("<think>"):
                return start, text
            return prompt, text.removeprefix("<think>") if "</think>" in text else "</think>" + text
    return None


def as_generated(tokenizer, prompt, tokens):
    """A request with the tokens up to the first end token, where a model would stop."""
    ends = tokenizer.convert_tokens_to_ids(END_TOKENS)
    for index, token in enumerate(tokens):
        if token in ends:
            return {"prompt": prompt, "tokens": tokens[:index], "end_token": token}
    return {"prompt": prompt, "tokens": tokens}


@functools.cache
def trl_pairs():
    """For each of trl's response templates, by name: itself, and its chat templates."""
    pairs = {
        name: (value, [])
        for name, value in vars(trl).items()
        if isinstance(value, dict) and "fields" in value
    }
    for path in sorted(TRL_TEMPLATES.glob("*.jinja")):
        holder = types.SimpleNamespace(chat_template=path.read_text())
        try:
            trl.add_response_schema(holder)
        except ValueError:
            continue
        for template, chat_templates in pairs.values():
            if template == holder.response_template and "training" not in path.name:
                chat_templates.append(holder.chat_template)
    return pairs


def parse_replies(folder, replies, template=None, tools=TOOLS):
    job = {"folder": str(folder), "template": template, "tools": tools, "replies": replies}
    done = subprocess.run(
        [built("parse_replies")], input=json.dumps(job).encode(), stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)
