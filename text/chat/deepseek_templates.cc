#include "text/chat/deepseek_templates.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "util/file.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

// Both versions start with this, after lines that set `encoder`, `instructions` and `most_effort`.
constexpr std::string_view kDeepSeekMacros = R"jinja(
{%- set thinks = thinking if thinking is defined else enable_thinking | default(false) -%}
{%- macro require(text, purpose) -%}
  {#- Only a prompt needs it. chorus also prints finished turns, to learn the format of calls. -#}
  {%- if not text and add_generation_prompt -%}
    {{- raise_exception('the instructions for ' + purpose + ' are in ' + encoder
        + ' of the published model; put that in the folder, or give --chat-template') -}}
  {%- endif -%}
{%- endmacro -%}
{%- macro system_and_tools() -%}
  {{- messages[0].content or '' if messages[0].role == 'system' -}}
  {%- if tools -%}
    {{- require(instructions, 'tools') -}}
    {%- set schemas -%}
      {%- for tool in tools -%}
        {{- (tool.function or tool) | tojson + ('' if loop.last else '\n') -}}
      {%- endfor -%}
    {%- endset -%}
    {{- '\n\n' + instructions.format(tool_schemas=schemas, dsml_token='｜DSML｜',
                                     thinking_start_token='<think>', thinking_end_token='</think>') -}}
  {%- endif -%}
{%- endmacro -%}
{%- macro reply(message, shows_thinking, block) -%}
  {{- (message.reasoning_content or '') + '</think>' if shows_thinking -}}
  {{- message.content or '' -}}
  {%- for call in message.tool_calls -%}
    {{- '\n\n<｜DSML｜' + block + '>' if loop.first -}}
    {{- '\n<｜DSML｜invoke name="' + call.function.name + '">\n' -}}
    {%- for key, value in call.function.arguments.items() -%}
      {{- '<｜DSML｜parameter name="' + key + '" string="' + (value is string) | tojson + '">' -}}
      {{- value if value is string else value | tojson -}}
      {{- '</｜DSML｜parameter>' + ('' if loop.last else '\n') -}}
    {%- endfor -%}
    {{- '\n</｜DSML｜invoke>' -}}
    {{- '\n</｜DSML｜' + block + '>' if loop.last -}}
  {%- endfor -%}
  {{- '<｜end▁of▁sentence｜>' -}}
{%- endmacro -%}
{%- set last = namespace(question=-1, input=-1, results=[]) -%}
{%- for message in messages -%}
  {%- if message.role == 'user' -%}{%- set last.question = loop.index0 -%}{%- endif -%}
  {%- if message.role in ['user', 'tool'] -%}{%- set last.input = loop.index0 -%}{%- endif -%}
{%- endfor -%}
{{- '<｜begin▁of▁sentence｜>' -}}
)jinja";

// The thinking is kept from the last question on. Results follow their calls with no new turn.
constexpr std::string_view kDeepSeekV32Turns = R"jinja(
{{- system_and_tools() -}}
{%- for message in messages -%}
  {%- set is_current = thinks and loop.index0 >= last.question -%}
  {%- set tag = '<think>' if is_current else '</think>' -%}
  {%- set is_answered = add_generation_prompt or not loop.last -%}
  {%- if message.role == 'system' -%}
    {{- message.content or '' if not loop.first -}}
  {%- elif message.role == 'user' -%}
    {{- '<｜User｜>' + message.content + ('<｜Assistant｜>' + tag if is_answered else '') -}}
  {%- elif message.role == 'assistant' -%}
    {{- reply(message, is_current, 'function_calls') -}}
  {%- elif message.role == 'tool' -%}
    {{- '\n\n<function_results>' if loop.first or loop.previtem.role != 'tool' -}}
    {{- '\n<result>' ~ message.content ~ '</result>' -}}
    {%- if loop.last or loop.nextitem.role != 'tool' -%}
      {{- '\n</function_results>' + ('\n\n' + tag if is_answered else '') -}}
    {%- endif -%}
  {%- endif -%}
{%- endfor -%}
)jinja";

// Questions and results that follow each other make one user's turn, with the results in the order
// of their calls. A chat with tools keeps all of its thinking.
constexpr std::string_view kDeepSeekV4Turns = R"jinja(
{%- if thinks and reasoning_effort == 'max' -%}
  {{- require(most_effort, 'the reasoning_effort max') + most_effort -}}
{%- endif -%}
{{- system_and_tools() -}}
{%- for message in messages -%}
  {%- set is_current = thinks and (tools or loop.index0 >= last.input) -%}
  {%- if message.role == 'system' -%}
    {{- message.content or '' if not loop.first -}}
  {%- elif message.role == 'assistant' -%}
    {{- reply(message, is_current, 'tool_calls') -}}
    {%- set count = message.tool_calls | default([]) | length -%}
    {%- set following = messages[loop.index:loop.index + count] -%}
    {%- set last.results = [] -%}
    {%- for call in message.tool_calls if call.id -%}
      {%- set last.results = last.results + following | selectattr('tool_call_id', 'eq', call.id) | list -%}
    {%- endfor -%}
    {%- if last.results | length != count -%}{%- set last.results = [] -%}{%- endif -%}
  {%- elif message.role in ['user', 'tool'] -%}
    {{- '\n\n' if not loop.first and loop.previtem.role in ['user', 'tool'] else '<｜User｜>' -}}
    {%- if message.role == 'user' -%}
      {{- message.content or '' -}}
    {%- else -%}
      {{- '<tool_result>' ~ (last.results[0] if last.results else message).content ~ '</tool_result>' -}}
      {%- set last.results = last.results[1:] -%}
    {%- endif -%}
    {%- if (add_generation_prompt if loop.last else loop.nextitem.role == 'assistant') -%}
      {{- '<｜Assistant｜>' + ('<think>' if is_current else '</think>') -}}
    {%- endif -%}
  {%- endif -%}
{%- endfor -%}
)jinja";

struct DeepSeekVersion {
  std::string_view model_type;
  std::string_view encoder;
  std::string_view instructions;  // the encoder's name for those that go with tools
  std::string_view turns;
};

constexpr DeepSeekVersion kDeepSeekVersions[] = {
    {"deepseek_v32", kDeepSeekEncoders[0], "TOOLS_SYSTEM_TEMPLATE", kDeepSeekV32Turns},
    {"deepseek_v4", kDeepSeekEncoders[1], "TOOLS_TEMPLATE", kDeepSeekV4Turns},
};

// Takes one of Python's strings in double quotes off `code`, and appends its value. False if there
// is none, or if it has an escape that the encoders don't use.
bool TakePythonString(std::string_view& code, std::string& value) {
  const std::string_view quote = code.starts_with(R"(""")") ? R"(""")" : R"(")";
  if (!absl::ConsumePrefix(&code, quote)) return false;
  while (!absl::ConsumePrefix(&code, quote)) {
    if (absl::ConsumePrefix(&code, R"(\n)")) {
      value += '\n';
    } else if (absl::ConsumePrefix(&code, R"(\")")) {
      value += '"';
    } else if (code.empty() || code[0] == '\\') {
      return false;
    } else {
      if (code[0] != '\r') value += code[0];
      code.remove_prefix(1);
    }
  }
  return true;
}

// The value of `name = "…"` or `name = ("…" "…")` at the start of a line. Empty if there is none.
std::string PythonConstant(std::string_view code, std::string_view name) {
  const std::string start = absl::StrCat("\n", name, " = ");
  const size_t at = code.find(start);
  if (at == std::string_view::npos) return "";
  code.remove_prefix(at + start.size());
  std::string value;
  if (!absl::ConsumePrefix(&code, "(")) return TakePythonString(code, value) ? value : "";
  for (;;) {
    code = absl::StripLeadingAsciiWhitespace(code);
    if (code.starts_with(')')) return value;
    if (!TakePythonString(code, value)) return "";
  }
}

}  // namespace

absl::StatusOr<std::optional<TemplateSource>> FindDeepSeekTemplate(
    const std::filesystem::path& folder) {
  // Whoever needs the rest of config.json reports what is wrong with it.
  const Json config = ReadOptionalJsonObject(folder / "config.json").value_or(Json::object());
  for (const DeepSeekVersion& version : kDeepSeekVersions) {
    std::filesystem::path encoder = folder / version.encoder;
    if (!PathExists(encoder)) encoder = folder / encoder.filename();
    std::string code;
    if (PathExists(encoder)) {
      ASSIGN_OR_RETURN(code, ReadTextFile(encoder));
    } else if (config.value("model_type", Json()) != Json(version.model_type)) {
      continue;
    }
    const auto set = [](std::string_view variable, std::string_view text) {
      return absl::StrCat("{%- set ", variable, " = ", QuoteJson(text), " -%}\n");
    };
    return TemplateSource{
        absl::StrCat("chorus's chat template for ", version.model_type),
        absl::StrCat(set("encoder", version.encoder),
                     set("instructions", PythonConstant(code, version.instructions)),
                     set("most_effort", PythonConstant(code, "REASONING_EFFORT_MAX")),
                     kDeepSeekMacros, version.turns)};
  }
  return std::nullopt;
}

}  // namespace chorus
