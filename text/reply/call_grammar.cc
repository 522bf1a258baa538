#include "text/reply/call_grammar.h"

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "text/reply/call_syntax.h"
#include "text/reply/keyword_arguments.h"
#include "text/reply/structural_tags.h"
#include "text/reply/xml_arguments.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::reply {
namespace {

// In a row. More would let a model loop on white space.
constexpr int kMaxSpaces = 2;

// Appends the formats for a piece of the probe: its control tokens as tokens, any id or index in
// place of the probe's, and `tool` in place of the probe's name.
void AppendFormats(std::string_view text, const ControlTokens& controls, std::string_view tool,
                   Json& formats) {
  std::string plain;
  const auto flush = [&] {
    if (!plain.empty()) formats.push_back(Literal(plain));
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
    } else if (text.starts_with(kProbeIndex)) {
      flush();
      formats.push_back(PatternFormat("0|[1-9][0-9]{0,3}"));
      taken = kProbeIndex.size();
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
absl::StatusOr<Json> ArgumentsFormat(const CallSyntax& syntax, const ControlTokens& controls,
                                     const Json& parameters) {
  if (syntax.style == kKeywordStyle) return KeywordArgumentsFormat(parameters);
  if (syntax.style != kJsonStyle) {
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
  return Json{{"type", "json_schema"},
              {"json_schema", std::move(schema)},
              {"style", syntax.style},
              {"max_whitespace_cnt", kMaxSpaces}};
}

}  // namespace

absl::StatusOr<Json> MakeCallGrammar(const ResponseTemplate& format, const ProbeCalls& probe,
                                     const ControlTokens& controls,
                                     std::span<const CallableTool> tools, bool several) {
  if (tools.empty()) return Invalid("there is no tool to call");
  const std::optional<CallSyntax> syntax = CutProbe(probe.text);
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
    ASSIGN_OR_RETURN(call.emplace_back(), ArgumentsFormat(*syntax, controls, tool.parameters));
    choices.push_back(Listing("sequence", std::move(call)));
  }
  const Json any_call = Listing("or", std::move(choices));

  Json parts = Json::array();
  parts.push_back(PatternFormat(absl::StrCat("[ \\n]{0,", kMaxSpaces, "}")));
  AppendFormats(syntax->opening, controls, "", parts);
  parts.push_back(any_call);
  if (several && syntax->separator) {
    Json next = Json::array();
    AppendFormats(*syntax->separator, controls, "", next);
    next.push_back(any_call);
    parts.push_back(Repeated("star", Listing("sequence", std::move(next))));
  }
  const std::string_view closing = syntax->closing;
  AppendFormats(probe.ends_turn ? WithoutEndToken(closing, controls) : closing, controls, "",
                parts);
  return Listing("sequence", std::move(parts));
}

Json WithHeader(std::string_view header, const ControlTokens& controls, Json format) {
  if (header.empty()) return format;
  Json parts = Json::array();
  AppendFormats(header, controls, "", parts);
  parts.push_back(std::move(format));
  return Listing("sequence", std::move(parts));
}

}  // namespace chorus::reply
