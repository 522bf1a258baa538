#include "text/reply/call_grammar.h"

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "text/reply/python_values.h"
#include "text/reply/xml_arguments.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::reply {
namespace {

// In a row. More would let a model loop on white space.
constexpr int kMaxSpaces = 2;

// A way to write arguments that XGrammar knows.
struct ArgumentStyle {
  std::string_view name;
  std::string_view probe;  // a pattern for the probe's arguments
};

constexpr ArgumentStyle kArgumentStyles[] = {
    {"json", R"(\{\s*"probe_key"\s*:\s*"probe_value"\s*\})"},
    {"qwen_xml", R"(<parameter=probe_key>\s*probe_value\s*</parameter>\s*)"},
    {"glm_xml", R"(<arg_key>probe_key</arg_key>\s*<arg_value>probe_value</arg_value>\s*)"},
    {"minimax_xml", R"(<parameter name="probe_key">probe_value</parameter>\s*)"},
    {"deepseek_xml",
     R"(<｜DSML｜parameter name="probe_key" string="true">probe_value</｜DSML｜parameter>\s*)"},
    {"deepseek_v4_1_xml",
     R"(<｜DSML｜ parameter name="probe_key" string="true">probe_value</｜DSML｜ parameter>\s*)"},
    // Gemma's own quotes are a special token, which XGrammar's style for it can't ask for. Gemma's
    // template reads JSON too, and a model writes that better than a token spelled out.
    {"json", R"(\{probe_key:<\|"\|>probe_value<\|"\|>\})"},
};

// Calls are written: opening, head, arguments, then (separator, head, arguments)…, and closing.
struct CallSyntax {
  std::string opening;
  std::string head;  // from the tool's name on
  std::string arguments;
  std::optional<std::string> separator;
  std::string closing;
  std::string_view style;
};

std::optional<CallSyntax> CutProbe(std::string_view text, const ArgumentStyle& style) {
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
  if (style.name == "json")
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

Json Combined(std::string_view type, Json elements) {
  return {{"type", type}, {"elements", std::move(elements)}};
}

Json Repeated(std::string_view type, Json content) {
  return {{"type", type}, {"content", std::move(content)}};
}

Json PatternFormat(std::string_view pattern) { return {{"type", "regex"}, {"pattern", pattern}}; }

// Appends the formats for a piece of the probe: its control tokens as tokens, any id in place of
// the probe's, and `tool` in place of the probe's name.
void AppendFormats(std::string_view text, const ControlTokens& controls, std::string_view tool,
                   Json& formats) {
  std::string plain;
  const auto flush = [&] {
    if (!plain.empty()) formats.push_back({{"type", "const_string"}, {"value", plain}});
    plain.clear();
  };
  while (!text.empty()) {
    size_t taken = 1;
    if (const std::optional<ControlTokens::Found> token = controls.Starting(text)) {
      flush();
      formats.push_back({{"type", "token"}, {"token", token->id}});
      taken = token->size;
    } else if (text.starts_with(kProbeIdStem)) {
      flush();
      formats.push_back(PatternFormat("[a-zA-Z0-9]{9}"));
      taken = std::min(kProbeIdStem.size() + 1, text.size());
    } else if (text.starts_with(kProbeTool)) {
      plain += tool;
      taken = kProbeTool.size();
    } else {
      plain += text[0];
    }
    text.remove_prefix(taken);
  }
  flush();
}

// Llama's and gpt-oss's templates take the end token for the call's closing marker. A closing tag
// such as </tool_call> is none, even if it is special and the chat template puts nothing after it.
std::string_view WithoutEndToken(std::string_view closing, const ControlTokens& controls) {
  for (size_t at = 0; at < closing.size(); ++at) {
    const std::string_view rest = closing.substr(at);
    const std::optional<ControlTokens::Found> token = controls.Starting(rest);
    if (token && token->size == rest.size() && controls.tokenizer()->IsSpecial(token->id) &&
        (rest == "</s>" || !rest.starts_with("</")))
      return closing.substr(0, at);
  }
  return closing;
}

// Closing markers are not excluded from JSON's strings, as the reader skips them there. Excluding
// takes XGrammar half a second for each tool, and makes it drop the limits on a string's length.
Json ArgumentsFormat(const CallSyntax& syntax, const ControlTokens& controls,
                     const Json& parameters) {
  if (syntax.style != "json") {
    const std::vector<std::string> around = absl::StrSplit(
        absl::StrReplaceAll(syntax.arguments, {{kProbeValue, kProbeKey}}), kProbeKey);
    const auto append_markup = [&](std::string_view markup, Json& formats) {
      AppendFormats(markup, controls, "", formats);
    };
    if (auto format =
            XmlArgumentsFormat({around[0], around[1], around[2]}, parameters, append_markup))
      return *std::move(format);
  }
  Json schema = parameters.is_object() ? parameters : Json::object();
  if (!schema.contains("$ref")) schema.emplace("type", "object");
  return {{"type", "json_schema"},
          {"json_schema", std::move(schema)},
          {"style", syntax.style},
          {"max_whitespace_cnt", kMaxSpaces}};
}

}  // namespace

absl::StatusOr<Json> MakeCallGrammar(const ResponseTemplate& format, const ProbeCalls& probe,
                                     const ControlTokens& controls,
                                     std::span<const CallableTool> tools, bool several) {
  if (tools.empty()) return Invalid("there is no tool to call");
  std::optional<CallSyntax> syntax;
  for (const ArgumentStyle& style : kArgumentStyles) {
    if (!syntax) syntax = CutProbe(probe.text, style);
  }
  const std::string one_call =
      syntax ? syntax->opening + syntax->head + syntax->arguments + syntax->closing : "";
  if (!ReadsAsProbe(format, one_call, kProbeTool)) {
    return Unsupported("chorus has no grammar for calls that are written like ",
                       QuoteJson(Abbreviate(probe.text, 120)));
  }

  Json choices = Json::array();
  for (const CallableTool& tool : tools) {
    if (!ReadsAsProbe(format, absl::StrReplaceAll(one_call, {{kProbeTool, tool.name}}), tool.name))
      return Invalid("this model's calls can't have the name ", PreviewJson(tool.name));
    Json call = Json::array();
    AppendFormats(syntax->head, controls, tool.name, call);
    call.push_back(ArgumentsFormat(*syntax, controls, tool.parameters));
    choices.push_back(Combined("sequence", std::move(call)));
  }
  const Json any_call = Combined("or", std::move(choices));

  Json parts = Json::array();
  // Where every part of a reply is a message, the call needs its own header after the thinking.
  if (const auto& anchor = format.start_anchor.literal(); anchor && !format.outer_field()) {
    Json header = Json::array();
    AppendFormats(*anchor, controls, "", header);
    parts.push_back(Repeated("optional", Combined("sequence", std::move(header))));
  }
  parts.push_back(PatternFormat(absl::StrCat("[ \\n]{0,", kMaxSpaces, "}")));
  AppendFormats(syntax->opening, controls, "", parts);
  parts.push_back(any_call);
  if (several && syntax->separator) {
    Json next = Json::array();
    AppendFormats(*syntax->separator, controls, "", next);
    next.push_back(any_call);
    parts.push_back(Repeated("star", Combined("sequence", std::move(next))));
  }
  const std::string_view closing = syntax->closing;
  AppendFormats(probe.ends_turn ? WithoutEndToken(closing, controls) : closing, controls, "",
                parts);
  return Combined("sequence", std::move(parts));
}

}  // namespace chorus::reply
