#include "text/reply/built_in_formats.h"

#include <vector>

namespace chorus::reply {
namespace {

struct Family {
  std::string_view name;
  std::string_view calls;  // the field "tool_calls" of its response template
  std::string_view sign;
  std::string_view sample;
};

// Fine-tunes mix one family's calls with another's turns, so all formats know all of these.
constexpr std::string_view kStartAnchors = R"([
  "<|im_start|>assistant\n", "<|start_header_id|>assistant<|end_header_id|>\n\n",
  "<|start_of_role|>assistant<|end_of_role|>", "[/INST]", "[/TOOL_RESULTS]", "<｜Assistant｜>",
  "<｜tool▁outputs▁end｜>", "<｜tool▁output▁end｜>", "<|assistant|>"])";

// The end token is not part of the text that these see.
constexpr Family kFamilies[] = {
    // Qwen 3-Coder and 3.5, and Nemotron 3. One line break on each side of a value is markup.
    {"qwen-xml", R"json({
       "open_pattern": "<tool_call>\\s*+(?:<function=(?P<name>[^<>\\n]++)>)?",
       "close_pattern": "(?:</function>\\s*+)?</tool_call>|</function>\\s*+\\Z",
       "content": "xml-inline",
       "content_args":
         {"tag_pattern": "<parameter=(?P<key>[^<>\\n]++)>\\n?(?P<value>.*?)\\n?</parameter>"},
       "transform": {"name": "{name}", "arguments": "{content}"}})json",
     "<function=example_function_name>",
     "<tool_call>\n<function=probe_tool>\n<parameter=probe_key>\nprobe_value\n</parameter>\n"
     "</function>\n</tool_call>\n"
     "<tool_call>\n<function=probe_tool>\n<parameter=probe_key>\nprobe_value\n</parameter>\n"
     "</function>\n</tool_call>"},

    // Hermes, Qwen 2.5 and 3, SmolLM3 and Granite 4.
    {"hermes", R"json({
       "open": "<tool_call>", "close_pattern": "</tool_call>|(?=<tool_call>)",
       "content": "json"})json",
     "</tool_call>",
     "<tool_call>\n"
     R"({"name": "probe_tool", "arguments": {"probe_key": "probe_value"}})"
     "\n</tool_call>\n<tool_call>\n"
     R"({"name": "probe_tool", "arguments": {"probe_key": "probe_value"}})"
     "\n</tool_call>"},

    // Granite 3.0 to 3.3. Some of them spell the marker without its bars.
    {"granite3", R"json({
       "open": ["<|tool_call|>", "<tool_call>"], "close": ["<|/tool_call|>", "</tool_call>"],
       "content": "json", "ends_with_value": true})json",
     "<|tool_call|>",
     R"(<|tool_call|>[{"name": "probe_tool", "arguments": {"probe_key": "probe_value"}}, )"
     R"({"name": "probe_tool", "arguments": {"probe_key": "probe_value"}}])"},

    // Mistral from tokenizer version 11 on. Only that version has [CALL_ID].
    {"mistral", R"json({
       "open_pattern": "\\[TOOL_CALLS\\]\\s*+(?:(?P<name>[^\\s\\[{]++)(?:\\[CALL_ID\\](?P<id>\\w*+)|(?P<id>))(?:\\[ARGS\\])?)?",
       "close_pattern": "(?=\\[TOOL_CALLS\\])", "content": "json", "ends_with_value": true,
       "transform": {"name": "{name}", "arguments": "{content}", "id": "{id}"}})json",
     "[ARGS]",
     R"([TOOL_CALLS]probe_tool[ARGS]{"probe_key": "probe_value"})"
     R"([TOOL_CALLS]probe_tool[ARGS]{"probe_key": "probe_value"})"},

    // Mistral 7B v0.3, Nemo, Mixtral and Large 2.
    {"mistral-list", R"json({
       "open": "[TOOL_CALLS]", "close_pattern": "(?=\\[TOOL_CALLS\\])",
       "content": "json", "ends_with_value": true})json",
     "[TOOL_CALLS]",
     R"([TOOL_CALLS][{"name": "probe_tool", "arguments": {"probe_key": "probe_value"}}, )"
     R"({"name": "probe_tool", "arguments": {"probe_key": "probe_value"}}])"},

    // DeepSeek V3 and R1.
    {"deepseek-v3", R"json({
       "open_pattern": "(?:<｜tool▁calls▁begin｜>\\s*+)?<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>(?P<name>[^\\s<]++)\\s*+```(?:json)?)?",
       "close_pattern": "(?:```\\s*+)?<｜tool▁call▁end｜>(?:\\s*+<｜tool▁calls▁end｜>)?",
       "content": "json", "transform": {"name": "{name}", "arguments": "{content}"}})json",
     "function<｜tool▁sep｜>",
     "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>probe_tool\n```json\n"
     R"({"probe_key": "probe_value"})"
     "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>probe_tool\n```json\n"
     R"({"probe_key": "probe_value"})"
     "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},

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
    {"llama3", R"json({
       "open_pattern": "<\\|python_tag\\|>|\\G[\\s;]*+(?=\\{\\s*+(?:\"type\":\\s*+\"function\",\\s*+)?\"name\":\\s*+\"[^\"]*+\",\\s*+\"(?:parameters|arguments)\":)",
       "close_pattern": ";\\s*+(?=\\{\\s*+\"(?:name|type)\"|\\Z)", "content": "json",
       "ends_with_value": true})json",
     "<|python_tag|>", R"({"name": "probe_tool", "parameters": {"probe_key": "probe_value"}})"},
};

std::vector<BuiltInFormat> CompileFamilies() {
  std::vector<BuiltInFormat> formats;
  for (const Family& family : kFamilies) {
    Json spec;
    spec["start_anchor"] = ParseJson(kStartAnchors).value();
    spec["fields"]["tool_calls"] = ParseJson(family.calls).value();
    spec["fields"]["content"] = Json::object();
    formats.push_back({family.name, ResponseTemplate::Create(spec, /*built_in=*/true).value(),
                       family.sign, family.sample});
  }
  return formats;
}

}  // namespace

std::span<const BuiltInFormat> BuiltInFormats() {
  static const std::vector<BuiltInFormat> kFormats = CompileFamilies();
  return kFormats;
}

}  // namespace chorus::reply
