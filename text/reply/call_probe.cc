#include "text/reply/call_probe.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "text/reply/python_values.h"
#include "text/reply/regions.h"
#include "text/reply/reply_reader.h"
#include "util/utf8.h"

namespace chorus::reply {
namespace {

constexpr std::string_view kProbeQuestion = "probe_question";

Json ProbeArguments() { return Json::object({{kProbeKey, kProbeValue}}); }

Json ProbeTools() {
  Json function = {{"name", kProbeTool}, {"description", "A tool"}};
  Json& parameters = function["parameters"] = {{"type", "object"}};
  parameters["properties"][kProbeKey] = {{"type", "string"}, {"description", "A text"}};
  parameters["required"] = Json::array({kProbeKey});
  return Json::array({{{"type", "function"}, {"function", std::move(function)}}});
}

Json ProbeMessage(int calls, bool arguments_as_text, const Json& content) {
  const Json arguments =
      arguments_as_text ? Json(DumpSpacedJson(ProbeArguments())) : ProbeArguments();
  Json message = {{"role", "assistant"}, {"content", content}};
  for (int i = 0; i < calls; ++i) {
    message["tool_calls"].push_back(
        {{"id", absl::StrCat(kProbeIdStem, i)},
         {"type", "function"},
         {"function", {{"name", kProbeTool}, {"arguments", arguments}}}});
  }
  return message;
}

// What follows the question. The instructions before it often have examples of calls.
std::string RenderAfterQuestion(const ChatTemplate& chat_template, const Json* reply) {
  Json messages = Json::array({{{"role", "user"}, {"content", kProbeQuestion}}});
  if (reply != nullptr) messages.push_back(*reply);
  const Json tools = ProbeTools();
  const Json arguments = {{"add_generation_prompt", reply == nullptr}};
  const std::string text = chat_template
                               .Render({.messages = &messages,
                                        .tools = &tools,
                                        .arguments = &arguments,
                                        .null_content = true})
                               .value_or("");
  const size_t at = text.rfind(kProbeQuestion);
  return at == std::string::npos ? "" : text.substr(at + kProbeQuestion.size());
}

}  // namespace

std::vector<std::string> RenderProbes(const ChatTemplate& chat_template) {
  const std::string header = RenderAfterQuestion(chat_template, nullptr);
  std::vector<std::string> turns;
  for (const int calls : {2, 1}) {
    for (const bool arguments_as_text : {false, true}) {
      for (const Json& content : {Json(""), Json()}) {
        const Json message = ProbeMessage(calls, arguments_as_text, content);
        const std::string text = RenderAfterQuestion(chat_template, &message);
        if (!absl::StrContains(text, kProbeValue)) continue;
        turns.push_back(text.substr(text.starts_with(header) ? header.size() : 0));
        break;
      }
    }
  }
  return turns;
}

bool ReadsAsProbe(const ResponseTemplate& format, std::string_view text, std::string_view tool) {
  if (FindInvalidUtf8(text) != std::string_view::npos) return false;
  const ReplyInput input{.text = text};
  const Reply reply = ReadReply(format, MarkedText(ControlTokens(), input, "", 0, {}), input);
  const std::string arguments = DumpSpacedJson(ProbeArguments());
  return reply.call_error.empty() && !reply.tool_calls.empty() &&
         std::ranges::all_of(reply.tool_calls, [&](const ToolCall& call) {
           return call.name == tool && call.arguments == arguments;
         });
}

std::optional<ProbeCalls> FindProbeCalls(const ResponseTemplate& format, std::string_view turn) {
  if (FindInvalidUtf8(turn) != std::string_view::npos) return std::nullopt;
  std::optional<size_t> begin;
  size_t end = 0;
  for (const Region& region : FindRegions(format, turn, MarkersInValues::kSkipped).list) {
    if (region.field == nullptr || !region.field->holds_calls()) continue;
    begin = begin.value_or(region.begin);
    end = region.end;
  }
  if (!begin) return std::nullopt;
  const std::string_view calls = StripSpace(turn.substr(*begin, end - *begin));
  if (!ReadsAsProbe(format, calls, kProbeTool)) return std::nullopt;
  return ProbeCalls{std::string(calls), StripSpace(turn.substr(end)).empty()};
}

}  // namespace chorus::reply
