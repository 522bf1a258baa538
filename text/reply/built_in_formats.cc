#include "text/reply/built_in_formats.h"

#include <algorithm>
#include <vector>

#include "util/utf8.h"

namespace chorus::reply {
namespace {

struct Family {
  std::string_view name;
  std::string_view calls;  // the field "tool_calls" of its response template
  FormatTraits traits;
  std::string_view other_fields = R"({"content": {}})";
};

// Fine-tunes mix one family's calls with another's turns, so all formats know all of these.
constexpr std::string_view kStartAnchors = R"([
  "<|im_start|>assistant\n", "<|start_header_id|>assistant<|end_header_id|>\n\n",
  "<|start_of_role|>assistant<|end_of_role|>", "[/INST]", "[/TOOL_RESULTS]", "<｜Assistant｜>",
  "<｜tool▁outputs▁end｜>", "<｜tool▁output▁end｜>", "<|assistant|>", "<|turn>model\n",
  "<tool_response|>", "<|im_assistant|>assistant<|im_middle|>", "]~b]ai\n",
  "<SPECIAL_11>Assistant\n"])";

// The end token is not part of the text that these see.
constexpr Family kFamilies[] = {
    // gpt-oss. It names a call's tool after the channel, and its chat template does so before it.
    // What it says in the channel "commentary" before a call is meant for the user. A header that
    // was cut short is no part of the answer.
    {"harmony",
     R"json({
       "open_pattern": "(?:\\s*+to=(?:functions\\.)?+(?P<name>[^\\s<]++)\\s*+<\\|channel\\|>|<\\|channel\\|>\\w++\\s++to=(?:functions\\.)?+(?P<name>[^\\s<]++))(?:[^<]++|<\\|(?:constrain|channel)\\|>)*+(?:<\\|message\\|>|\\Z)",
       "close": ["<|call|>", "<|end|>"], "content": "json", "ends_with_value": true,
       "transform": {"name": "{name}", "arguments": "{content}"}})json",
     {.sign = "<|channel|>analysis<|message|>",
      .sample = "<|channel|>commentary to=functions.probe_tool <|constrain|>json<|message|>"
                R"({"probe_key": "probe_value"})",
      .trusts_sign = true,
      .channel = ThinkingTags{"<|channel|>analysis<|message|>", "<|end|>"},
      .headers = {.next = "<|start|>assistant", .answer = "<|channel|>final<|message|>"},
      .call_end = "<|call|>"},
     R"json({
       "thinking": {"open_pattern": "<\\|channel\\|>analysis\\s*+<\\|message\\|>", "close": "<|end|>"},
       "content": {
         "open_pattern": "<\\|channel\\|>(?:(?:final|commentary)\\s*+(?:<\\|constrain\\|>)?+\\w*+\\s*+<\\|message\\|>|\\w*+\\Z)",
         "close": ["<|end|>", "<|return|>"]}})json"},

    // Kimi K2. The tool's name is a part of the call's id, which is all that its templates print.
    {"kimi-k2",
     R"json({
       "open_pattern": "(?:<\\|tool_calls_section_begin\\|>\\s*+)?<\\|tool_call_begin\\|>\\s*+(?:(?P<id>(?:functions\\.)?+(?P<name>[^\\s<]+):\\d++)\\s*+<\\|tool_call_argument_begin\\|>)?",
       "close_pattern": "<\\|tool_call_end\\|>(?:\\s*+<\\|tool_calls_section_end\\|>)?",
       "content": "json",
       "transform": {"name": "{name}", "arguments": "{content}", "id": "{id}"}})json",
     {.sign = "tool_declare<|im_middle|>",
      .sample = "<|tool_calls_section_begin|><|tool_call_begin|>functions.probe_tool:90210"
                R"(<|tool_call_argument_begin|>{"probe_key": "probe_value"}<|tool_call_end|>)"
                "<|tool_call_begin|>functions.probe_tool:90210"
                R"(<|tool_call_argument_begin|>{"probe_key": "probe_value"}<|tool_call_end|>)"
                "<|tool_calls_section_end|>",
      .trusts_sign = true}},

    // Qwen 3-Coder and 3.5, and Nemotron 3. One line break on each side of a value is markup.
    {"qwen-xml",
     R"json({
       "open_pattern": "<tool_call>\\s*+(?:<function=(?P<name>[^<>\\n]++)>)?",
       "close_pattern": "(?:</function>\\s*+)?</tool_call>|</function>\\s*+\\Z",
       "content": "xml-inline",
       "content_args":
         {"tag_pattern": "<parameter=(?P<key>[^<>\\n]++)>\\n?(?P<value>.*?)\\n?</parameter>"},
       "transform": {"name": "{name}", "arguments": "{content}"}})json",
     {.sign = "<function=example_function_name>",
      .sample =
          "<tool_call>\n<function=probe_tool>\n<parameter=probe_key>\nprobe_value\n</parameter>\n"
          "</function>\n</tool_call>\n"
          "<tool_call>\n<function=probe_tool>\n<parameter=probe_key>\nprobe_value\n</parameter>\n"
          "</function>\n</tool_call>"}},

    // Hermes, Qwen 2.5 and 3, SmolLM3 and Granite 4.
    {"hermes",
     R"json({
       "open": "<tool_call>", "close_pattern": "</tool_call>|(?=<tool_call>)",
       "content": "json"})json",
     {.sign = "</tool_call>",
      .sample = "<tool_call>\n"
                R"({"name": "probe_tool", "arguments": {"probe_key": "probe_value"}})"
                "\n</tool_call>\n<tool_call>\n"
                R"({"name": "probe_tool", "arguments": {"probe_key": "probe_value"}})"
                "\n</tool_call>"}},

    // Granite 3.0 to 3.3. Some of them spell the marker without its bars.
    {"granite3",
     R"json({
       "open": ["<|tool_call|>", "<tool_call>"], "close": ["<|/tool_call|>", "</tool_call>"],
       "content": "json", "ends_with_value": true})json",
     {.sign = "<|tool_call|>",
      .sample =
          R"(<|tool_call|>[{"name": "probe_tool", "arguments": {"probe_key": "probe_value"}}, )"
          R"({"name": "probe_tool", "arguments": {"probe_key": "probe_value"}}])"}},

    // Phi-4-mini, whose template knows only where the tools go.
    {"phi4-mini",
     R"json({
       "open": "<|tool_call|>", "close": "<|/tool_call|>", "content": "json",
       "ends_with_value": true})json",
     {.sign = "<|/tool|>",
      .sample =
          R"(<|tool_call|>[{"name": "probe_tool", "arguments": {"probe_key": "probe_value"}}, )"
          R"({"name": "probe_tool", "arguments": {"probe_key": "probe_value"}}]<|/tool_call|>)"}},

    // Nemotron Nano 2.
    {"nemotron-list",
     R"json({"open": "<TOOLCALL>", "close": "</TOOLCALL>", "content": "json"})json"},

    // GLM-4.5 and later. From 4.7 on there are no line breaks.
    {"glm",
     R"json({
       "open_pattern": "<tool_call>\\s*+(?:(?P<name>[^\\s<{]++)\\s*+)?", "close": "</tool_call>",
       "content": "xml-inline",
       "content_args":
         {"tag_pattern": "<arg_key>(?P<key>[^<]++)</arg_key>\\s*+<arg_value>(?P<value>.*?)</arg_value>"},
       "transform": {"name": "{name}", "arguments": "{content}"}})json",
     {.call_end = "<|observation|>"}},

    // MiniMax-M2. One pair of its own tags encloses all calls.
    {"minimax-m2", R"json({
       "open_pattern": "<minimax:tool_call>\\s*+(?:<invoke name=\"(?P<name>[^\"<>]++)\">)?|\\G\\s*+<invoke name=\"(?P<name>[^\"<>]++)\">",
       "close_pattern": "</invoke>(?:\\s*+</minimax:tool_call>)?",
       "content": "xml-inline",
       "content_args": {"tag_pattern": "<parameter name=\"(?P<key>[^\"]++)\">(?P<value>.*?)</parameter>"},
       "transform": {"name": "{name}", "arguments": "{content}"}})json"},

    // Gemma 4. Its arguments are JSON with bare keys, and with a token for the quotes.
    {"gemma4",
     R"json({
       "open_pattern": "<\\|tool_call>(?:call:(?P<name>[^\\s{<]++))?", "close": "<tool_call|>",
       "content": "json",
       "content_args": {"string_delims": [["<|\"|>", "<|\"|>"]], "unquoted_keys": true},
       "transform": {"name": "{name}", "arguments": "{content}"}})json",
     {.channel = ThinkingTags{"<|channel>thought\n", "<channel|>"}, .call_end = "<|tool_response>"},
     R"({"thinking": {"open": "<|channel>thought", "close": "<channel|>"}, "content": {}})"},

    // OLMo 3.
    {"olmo3", R"json({
       "open": "<function_calls>", "close": "</function_calls>", "content": "python-call-list",
       "content_args": {"in_lines": true}})json"},

    // Mistral from tokenizer version 11 on. Only that version has [CALL_ID].
    {"mistral",
     R"json({
       "open_pattern": "\\[TOOL_CALLS\\]\\s*+(?:(?P<name>[^\\s\\[{]++)(?:\\[CALL_ID\\](?P<id>\\w*+)|(?P<id>))(?:\\[ARGS\\])?)?",
       "close_pattern": "(?=\\[TOOL_CALLS\\])", "content": "json", "ends_with_value": true,
       "transform": {"name": "{name}", "arguments": "{content}", "id": "{id}"}})json",
     {.sign = "[ARGS]",
      .sample = R"([TOOL_CALLS]probe_tool[ARGS]{"probe_key": "probe_value"})"
                R"([TOOL_CALLS]probe_tool[ARGS]{"probe_key": "probe_value"})"}},

    // Mistral 7B v0.3, Nemo, Mixtral and Large 2.
    {"mistral-list",
     R"json({
       "open": "[TOOL_CALLS]", "close_pattern": "(?=\\[TOOL_CALLS\\])",
       "content": "json", "ends_with_value": true})json",
     {.sign = "[TOOL_CALLS]",
      .sample =
          R"([TOOL_CALLS][{"name": "probe_tool", "arguments": {"probe_key": "probe_value"}}, )"
          R"({"name": "probe_tool", "arguments": {"probe_key": "probe_value"}}])"}},

    // DeepSeek V3 and R1.
    {"deepseek-v3",
     R"json({
       "open_pattern": "(?:<｜tool▁calls▁begin｜>\\s*+)?<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>(?P<name>[^\\s<]++)\\s*+```(?:json)?)?",
       "close_pattern": "(?:```\\s*+)?<｜tool▁call▁end｜>(?:\\s*+<｜tool▁calls▁end｜>)?",
       "content": "json", "transform": {"name": "{name}", "arguments": "{content}"}})json",
     {.sign = "function<｜tool▁sep｜>",
      .sample =
          "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>probe_tool\n```json\n"
          R"({"probe_key": "probe_value"})"
          "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>probe_tool\n```"
          "json\n"
          R"({"probe_key": "probe_value"})"
          "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"}},

    // DeepSeek V3.1 and V3.2-Exp.
    {"deepseek-v3.1", R"json({
       "open_pattern": "(?:<｜tool▁calls▁begin｜>\\s*+)?<｜tool▁call▁begin｜>(?:(?P<name>[^\\s<]++)<｜tool▁sep｜>)?",
       "close_pattern": "<｜tool▁call▁end｜>(?:\\s*+<｜tool▁calls▁end｜>)?",
       "content": "json", "transform": {"name": "{name}", "arguments": "{content}"}})json"},

    // DeepSeek V3.2 (function_calls), V4 (tool_calls) and V4.1 (a space after the token).
    {"deepseek-dsml", R"json({
       "open_pattern": "(?:<｜DSML｜(?:function_|tool_| )calls>\\s*+)?<｜DSML｜ ?invoke(?: name=\"(?P<name>[^\"<>]++)\">)?",
       "close_pattern": "</｜DSML｜ ?invoke>(?:\\s*+</｜DSML｜(?:function_|tool_| )calls>)?",
       "content": "xml-inline",
       "content_args": {
         "tag_pattern": "<｜DSML｜ ?parameter name=\"(?P<key>[^\"]++)\" string=\"(?P<string>true|false)\">(?P<value>.*?)</｜DSML｜ ?parameter>",
         "value_parser_by": {"group": "string", "parsers": {"false": {"name": "json"}}}},
       "transform": {"name": "{name}", "arguments": "{content}"}})json"},

    // Llama 3.1 to 3.3. Without <|python_tag|>, JSON is a call only if it has a call's keys and
    // starts the reply or follows another call.
    {"llama3",
     R"json({
       "open_pattern": "<\\|python_tag\\|>|\\G[\\s;]*+(?=\\{\\s*+(?:\"type\":\\s*+\"function\",\\s*+)?\"name\":\\s*+\"[^\"]*+\",\\s*+\"(?:parameters|arguments)\":)",
       "close_pattern": ";\\s*+(?=\\{\\s*+\"(?:name|type)\"|\\Z)", "content": "json",
       "ends_with_value": true})json",
     {.sign = "<|python_tag|>",
      .sample = R"({"name": "probe_tool", "parameters": {"probe_key": "probe_value"}})"}},
};

std::vector<BuiltInFormat> CompileFamilies() {
  std::vector<BuiltInFormat> formats;
  for (const Family& family : kFamilies) {
    Json spec;
    const std::string_view own_anchor = family.traits.headers.next;
    spec["start_anchor"] = own_anchor.empty() ? ParseJson(kStartAnchors).value() : Json(own_anchor);
    spec["fields"]["tool_calls"] = ParseJson(family.calls).value();
    spec["fields"].update(ParseJson(family.other_fields).value());
    formats.push_back(
        {family.name, ResponseTemplate::Create(spec, /*built_in=*/true).value(), family.traits});
  }
  return formats;
}

}  // namespace

std::span<const BuiltInFormat> BuiltInFormats() {
  static const std::vector<BuiltInFormat> kFormats = CompileFamilies();
  return kFormats;
}

bool ThinksInChannel(const ChatTemplate& chat_template) {
  return std::ranges::any_of(kFamilies, [&](const Family& family) {
    const std::optional<ThinkingTags>& channel = family.traits.channel;
    // A template's source has the tag's line break as an escape.
    return channel && chat_template.Mentions(StripSpace(channel->start));
  });
}

std::string_view SampleCallsFor(const ChatTemplate& chat_template) {
  for (const Family& family : kFamilies) {
    const FormatTraits& traits = family.traits;
    if (!traits.sign.empty() && chat_template.Mentions(traits.sign)) return traits.sample;
  }
  return "";
}

}  // namespace chorus::reply
