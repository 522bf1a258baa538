#include "text/reply/call_syntax.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "text/reply/call_probe.h"
#include "text/reply/python_values.h"

namespace chorus::reply {
namespace {

struct ArgumentStyle {
  std::string_view name;
  std::string_view probe;  // a pattern for the probe's arguments
};

constexpr ArgumentStyle kArgumentStyles[] = {
    {kJsonStyle, R"(\{\s*"probe_key"\s*:\s*"probe_value"\s*\})"},
    {"qwen_xml", R"(<parameter=probe_key>\s*probe_value\s*</parameter>\s*)"},
    {"glm_xml", R"(<arg_key>probe_key</arg_key>\s*<arg_value>probe_value</arg_value>\s*)"},
    {"minimax_xml", R"(<parameter name="probe_key">probe_value</parameter>\s*)"},
    {"deepseek_xml",
     R"(<｜DSML｜parameter name="probe_key" string="true">probe_value</｜DSML｜parameter>\s*)"},
    {"deepseek_v4_1_xml",
     R"(<｜DSML｜ parameter name="probe_key" string="true">probe_value</｜DSML｜ parameter>\s*)"},
    {kKeywordStyle, R"(\(probe_key="probe_value"\))"},
    // Gemma's own quotes are a special token, which XGrammar's style for it can't ask for. Gemma's
    // template reads JSON too, and a model writes that better than a token spelled out.
    {kJsonStyle, R"(\{probe_key:<\|"\|>probe_value<\|"\|>\})"},
};

std::optional<CallSyntax> CutInStyle(std::string_view text, const ArgumentStyle& style) {
  StepBudget budget(text.size());
  const Regex pattern = Regex::Compile(style.probe).value();
  const auto found = Search(pattern, text, budget).All().value_or(std::vector<Match>());
  const size_t name = text.find(kProbeTool);
  if (found.empty() || name > found[0].begin) return std::nullopt;
  const auto part = [&](size_t begin, size_t end) {
    return std::string(text.substr(begin, end - begin));
  };
  CallSyntax syntax{.opening = part(0, name),
                    .head = part(name, found[0].begin),
                    .arguments = part(found[0].begin, found[0].end),
                    .closing = part(found.back().end, text.size()),
                    .style = style.name};
  if (style.name == kJsonStyle)
    syntax.arguments = DumpSpacedJson(Json::object({{kProbeKey, kProbeValue}}));
  if (found.size() > 1) {
    const size_t next_name = text.find(kProbeTool, found[0].end);
    if (next_name > found[1].begin) return std::nullopt;
    syntax.separator = part(found[0].end, next_name);
  }
  // A name after the arguments would have to be tied to the one before them.
  if (absl::StrContains(syntax.closing, kProbeTool)) return std::nullopt;
  return syntax;
}

}  // namespace

std::optional<CallSyntax> CutProbe(std::string_view text) {
  for (const ArgumentStyle& style : kArgumentStyles) {
    if (std::optional<CallSyntax> syntax = CutInStyle(text, style)) return syntax;
  }
  return std::nullopt;
}

std::string WriteCalls(const CallSyntax& syntax, std::span<const ToolCall> calls) {
  std::string text = syntax.opening;
  for (size_t i = 0; i < calls.size(); ++i) {
    if (i > 0) text += syntax.separator.value_or(syntax.closing + syntax.opening);
    const std::string index = absl::StrCat(i);
    absl::StrAppend(
        &text,
        absl::StrReplaceAll(syntax.head, {{kProbeTool, calls[i].name}, {kProbeIndex, index}}),
        calls[i].arguments);
  }
  return text + syntax.closing;
}

}  // namespace chorus::reply
