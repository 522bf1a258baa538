// Takes a model's replies apart into answer, reasoning and tool calls, in that model's format.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "text/chat/chat_template.h"
#include "text/reply/reply.h"
#include "text/tokenizer/thinking.h"
#include "text/tokenizer/tokenizer.h"
#include "util/json.h"

namespace chorus {

namespace reply {
class ControlTokens;
struct ResponseTemplate;
}  // namespace reply

// Immutable, cheap to copy, and safe to use from several threads. The tokenizer outlives it.
class ReplyFormat {
 public:
  // `given` (--response-template, null if none), else the tokenizer's own response_template in
  // `settings_folder`, else a built-in one that the chat template (may be null) shows to fit, else
  // one that knows only thinking tags.
  static absl::StatusOr<ReplyFormat> Load(const Json& given,
                                          const std::filesystem::path& settings_folder,
                                          const ChatTemplate* chat_template,
                                          const Tokenizer& tokenizer);
  // Knows only kThinkingTags. Without a tokenizer, it looks for them in the text.
  static ReplyFormat ThinkingOnly(const Tokenizer* tokenizer);
  ReplyFormat();  // ThinkingOnly(nullptr)

  // The short end of a prompt that belongs to the reply, such as an opening <think>. If the prompt
  // ends inside one of kThinkingTags, it is exactly that opening tag. Journals save it.
  std::string PrefixOf(std::string_view prompt, bool continued_final_message) const;

  // Takes time linear in the reply. A change to its rules needs the same in ReplyStream.
  Reply Parse(const ReplyInput& input) const;

  // What Parse works with, for ReplyStream. The template is null if such an input needs none.
  const reply::ControlTokens& controls() const;
  const reply::ResponseTemplate* TemplateFor(const ReplyInput& input) const;

  bool knows_calls() const;
  // "given", "the tokenizer's", a built-in one's name such as "hermes", or "none".
  std::string_view name() const;
  // The tags of this model's thinking, if its response template or chat template shows any as
  // literal text. They live as long as a copy of this format does.
  std::optional<ThinkingTags> thinking_tags() const;
  // These live as long, too.
  MessageHeaders headers() const;
  // A token with which the model ends its turn after calls. Not every copy of a model lists it.
  std::optional<TokenId> call_end() const;

  // What goes under "format" in an XGrammar structural tag, for an answer that is one call of these
  // tools, or with `several` one or more, and nothing else. It starts after any thinking and
  // MessageHeaders::next, with up to two spaces or line breaks, and ends before the end token.
  absl::StatusOr<Json> CallGrammar(std::span<const CallableTool> tools, bool several) const;
  // The same for an answer in the format `answer`, as an alternative to calls.
  Json AnswerGrammar(Json answer) const;

 private:
  struct State;
  explicit ReplyFormat(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace chorus
