#include "tasks/generate/reply_result.h"

#include "text/schema/strict_json.h"
#include "util/digest.h"
#include "util/status.h"

namespace chorus {
namespace {

Reply ParseReply(const PreparedRow& row, const Completion& completion, bool splits_reasoning,
                 bool parses_calls) {
  std::span<const TokenId> tokens = completion.tokens;
  std::optional<TokenId> end_token;
  if (completion.reason == FinishReason::kEos) {
    end_token = tokens.back();
    tokens = tokens.first(tokens.size() - 1);
  }
  Reply reply =
      row.reply.format->Parse({.tokens = tokens,
                               .end_token = end_token,
                               .text = completion.text,
                               .keeps_special_tokens = row.settings->stop.keep_special_tokens,
                               .continues_text = row.settings->stop.continues_text,
                               .prefix = row.reply.prefix,
                               .tools = row.prompt.tools.is_null() ? nullptr : &row.prompt.tools,
                               .splits_reasoning = splits_reasoning,
                               .parses_calls = parses_calls});
  if (!row.settings->parallel_tool_calls && reply.tool_calls.size() > 1) reply.tool_calls.resize(1);
  return reply;
}

// Nine letters and digits suit every chat template. They depend on the tokens alone, so that they
// are the same on every run.
void AddCalls(const PreparedRow& row, const Completion& completion, std::span<const ToolCall> calls,
              wire::Generation& out) {
  constexpr size_t kIdLength = 9;
  if (calls.empty()) return;
  uint64_t digest = Digest(completion.text, Digest(row.prompt.text.value_or("")));
  for (const ToolCall& call : calls) {
    digest = Digest(call.name, digest);
    wire::Generation::ToolCall& added = *out.add_tool_calls();
    added.set_id(call.id.empty() ? HexDigest(digest).substr(0, kIdLength) : call.id);
    added.set_name(call.name);
    added.set_arguments(call.arguments);
  }
}

// For --parse-json, where no schema says what the value must be.
std::string AnyJsonIn(std::string_view answer) {
  const absl::StatusOr<Json> value = schema::ParseStrictJson(answer);
  return value.ok() ? DumpJson(*value) : "";
}

void AppendToContent(std::string_view text, Json& message) {
  Json* content = &message["content"];
  if (content->is_array() && !content->empty()) content = &content->back()["text"];
  *content = absl::StrCat(content->is_string() ? content->get<std::string>() : "", text);
}

// `split` has the thinking apart. The calls are those of `out`.
Json ChatWithReply(const PreparedRow& row, const Completion& completion, const Reply& split,
                   bool continued, const wire::Generation& out) {
  Json messages = row.prompt.messages;
  if (!row.prompt.chat) messages = Json::array({{{"role", "user"}, {"content", *row.prompt.text}}});
  continued = continued && row.prompt.chat;
  if (!continued) messages.push_back({{"role", "assistant"}, {"content", ""}});
  Json& message = messages.back();
  if (row.reply.thinking_key && !continued) {
    message["content"] = split.answer;
    if (!split.reasoning.empty()) message[*row.reply.thinking_key] = split.reasoning;
  } else {
    if (!continued) message["content"] = row.reply.opening;
    AppendToContent(
        ParseReply(row, completion, /*splits_reasoning=*/false, row.reply.parses_calls).answer,
        message);
  }
  for (const wire::Generation::ToolCall& call : out.tool_calls()) {
    // Chat templates take the arguments as an object.
    const Json function = {{"name", call.name()}, {"arguments", Unpacked(call.arguments())}};
    message["tool_calls"].push_back(
        {{"id", call.id()}, {"type", "function"}, {"function", function}});
  }
  return messages;
}

// The parser goes by tags, and would take a part of an answer that has some for thinking, or strip
// the space that one starts with. The guide knows exactly which text its grammar took.
absl::Status TakeGuidedAnswer(const Completion& completion, ResponseGuide& guide, Reply& reply) {
  const std::span<const TokenId> tokens = completion.tokens;
  ASSIGN_OR_RETURN(std::string answer, guide.FinishedAnswer(tokens.first(tokens.size() - 1)));
  if (guide.constraint()->may_call()) return absl::OkStatus();
  if (answer.size() >= completion.text.size()) reply.reasoning.clear();
  if (guide.constraint()->has_optional_space() && answer.starts_with(' ')) answer.erase(0, 1);
  reply.answer = std::move(answer);
  return absl::OkStatus();
}

}  // namespace

void ReadReply(const PreparedRow& row, ResponseGuide* guide, const TaskOptions& options,
               Completion& completion, wire::Generation& out) {
  const ReplyPlan& plan = row.reply;
  if (plan.format == nullptr || completion.tokens.empty()) {
    out.set_answer(std::move(completion.text));
    return;
  }
  const FinishReason reason = completion.reason;
  const CompiledConstraint* constraint = guide != nullptr ? guide->constraint() : nullptr;
  const bool guided = constraint != nullptr && constraint->grammar() != nullptr;
  Reply split = ParseReply(row, completion, /*splits_reasoning=*/true, plan.parses_calls);
  absl::StatusOr<std::string> value = "";
  if (guided && reason == FinishReason::kEos) {
    if (absl::Status status = TakeGuidedAnswer(completion, *guide, split); !status.ok())
      value = std::move(status);
  }
  // A value that was cut short may still look whole, as a number does.
  const bool ended = reason == FinishReason::kEos || reason == FinishReason::kStop;
  if (ended && constraint != nullptr && value.ok()) value = constraint->Check(split);

  // What has no column of its own stays in the response.
  const bool moves_calls = plan.parses_calls && plan.has_place_for_calls;
  const bool moves_thinking = plan.splits_reasoning || (guided && reason == FinishReason::kEos);
  out.set_answer(moves_thinking && moves_calls == plan.parses_calls
                     ? split.answer
                     : ParseReply(row, completion, plan.splits_reasoning, moves_calls).answer);
  if (plan.splits_reasoning) out.set_reasoning(split.reasoning);
  AddCalls(row, completion, split.tool_calls, out);
  out.set_tool_call_error(split.call_error);

  if (!value.ok() && reason == FinishReason::kEos) {
    completion.reason = FinishReason::kError;
    completion.error = value.status().message();
  }
  if (completion.reason == FinishReason::kError || reason == FinishReason::kInterrupted) return;
  if (ended && value.ok() && options.response.parse_json == true) {
    const bool has_schema =
        row.settings->constraint != nullptr && row.settings->constraint->is_json();
    out.set_parsed(has_schema ? *std::move(value) : AnyJsonIn(split.answer));
  }
  if (options.response.messages && row.prompt.text) {
    out.set_messages(DumpJson(
        ChatWithReply(row, completion, split, options.prompt.continue_final_message, out)));
    if (options.returns_tools()) out.set_tools(DumpJson(row.prompt.tools));
  }
}

}  // namespace chorus
