#include "tasks/scoring/assistant_turns.h"

#include <algorithm>

#include "tasks/scoring/scoring_work.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// Each turn is rendered with all that precedes it, of which a template may make few tokens.
constexpr size_t kMaxRenderedBytes = size_t{1} << 30;

// How many of the first messages of `more` only repeat `chat`, as in many preference datasets. A
// flag may have given the chat its system message, so that one isn't compared.
size_t RepeatedMessages(const Json& chat, const Json& more) {
  const size_t in_chat = StartsWithInstructions(chat) ? 1 : 0;
  const size_t in_more = StartsWithInstructions(more) ? 1 : 0;
  const size_t count = chat.size() - in_chat;
  if (count == 0 || more.size() < in_more + count) return 0;
  for (size_t i = 0; i < count; ++i) {
    for (const char* key : {"role", "content"}) {
      if (chat[in_chat + i].value(key, Json()) != more[in_more + i].value(key, Json())) return 0;
    }
  }
  return in_more + count;
}

// A template writes more after a turn's end token: a line break, the end of the whole text, or the
// next header. The model would have stopped before those.
std::span<const TokenId> UpToTurnEnd(std::span<const TokenId> ids, const TaskTools& tools) {
  size_t end = 0;
  for (size_t at = ids.size(); at > 0; --at) {
    const TokenId id = ids[at - 1];
    if (id == tools.config.turn_end || std::ranges::count(tools.config.end_tokens, id) > 0) {
      end = at;
    } else if (end > 0 && !StripSpace(tools.text.tokenizer->TokenText(id)).empty()) {
      break;
    }
  }
  return end > 0 ? ids.first(end) : ids;
}

size_t SharedTokens(const Prompt& one, const Prompt& other) {
  return std::ranges::mismatch(one.ids, other.ids).in1 - one.ids.begin();
}

absl::StatusOr<ScoredSequence> TurnAfter(const Prompt& like, const Json& history, const Json& turn,
                                         const TaskTools& tools) {
  Json finished = history;
  finished.push_back(turn);
  ASSIGN_OR_RETURN(const Prompt before,
                   tools.prompts.WithMessages(like, history, /*starts_reply=*/true));
  ASSIGN_OR_RETURN(const Prompt after,
                   tools.prompts.WithMessages(like, std::move(finished), /*starts_reply=*/false));
  const std::string before_text = tools.prompts.TextOf(before);
  const std::string after_text = tools.prompts.TextOf(after);
  ScoredSequence whole{after.ids, SharedTokens(before, after)};
  if (whole.first_scored < before.ids.size() && after_text.starts_with(before_text)) {
    // A token spans the header's end, but the model would have got the header by itself.
    ASSIGN_OR_RETURN(whole,
                     ScoreContext(before, tools).Continue(after_text.substr(before_text.size())));
  } else if (whole.first_scored < before.ids.size()) {
    // The header may open a reply in a way that a finished turn lacks, as with <think>. Any earlier
    // difference would have us score what the model never wrote.
    ASSIGN_OR_RETURN(const Prompt bare,
                     tools.prompts.WithMessages(like, history, /*starts_reply=*/false));
    if (whole.first_scored < SharedTokens(before, bare)) {
      return Invalid(
          "the chat template changes the earlier messages once this one follows, so its tokens "
          "cannot be told from theirs; give continuation_token_ids");
    }
  }
  const std::span<const TokenId> ids = whole.ids;
  const Prompt context{.ids = {ids.begin(), ids.begin() + whole.first_scored}};
  return ScoreContext(context, tools)
      .ContinueByIds(UpToTurnEnd(ids.subspan(whole.first_scored), tools));
}

}  // namespace

absl::StatusOr<std::vector<ScoredSequence>> AssistantTurns(const Prompt& prompt, Json messages,
                                                           const TaskTools& tools) {
  if (!prompt.chat) {
    return Invalid(
        "the continuation is a list of messages, and the prompt is no chat; it needs a chat "
        "template, and neither token ids nor --no-chat");
  }
  if (tools.options.prompt.continue_final_message)
    return Invalid(
        "the continuation is a list of messages, and --continue-final-message needs text or token "
        "ids");
  ASSIGN_OR_RETURN(const Chat more,
                   Annotate(ReadChat(std::move(messages), {}, ""), "the continuation"));
  std::vector<ScoredSequence> turns;
  int64_t tokens = 0;
  Json history = prompt.messages;
  size_t history_bytes = DumpJson(history).size();
  size_t rendered_bytes = 0;
  for (size_t i = RepeatedMessages(history, more.messages); i < more.messages.size(); ++i) {
    const Json& message = more.messages[i];
    history_bytes += DumpJson(message).size();
    if (message["role"] == "assistant") {
      rendered_bytes += history_bytes;
      if (rendered_bytes > kMaxRenderedBytes)
        return Invalid(
            "the turns, each with the messages before it, are beyond the limit of 1 GiB");
      ASSIGN_OR_RETURN(turns.emplace_back(),
                       Annotate(TurnAfter(prompt, history, message, tools),
                                absl::StrCat("message ", i + 1, " of the continuation")));
      RETURN_IF_ERROR(CheckTokensOfRow(tokens += std::ssize(turns.back().ids)));
    }
    history.push_back(message);
  }
  if (turns.empty()) return Invalid("the continuation adds no assistant message to score");
  return turns;
}

}  // namespace chorus
