// Finds a row's prompt, and makes of it the text and tokens that the model gets.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "launch/console.h"
#include "launch/input/chat_renderer.h"
#include "launch/input/prompt_template.h"
#include "launch/text_tools.h"

namespace chorus {

struct Prompt {
  std::string column;  // empty if it is from --prompt-template
  bool chat = false;
  bool starts_reply = false;        // a chat whose last message is not continued
  std::optional<std::string> text;  // none if the row gave ids
  std::vector<TokenId> ids;
};

// In the last two a plain text gets no ids: the caller joins it to another, or adds BOS. In the
// last, only --chat makes a chat of it.
enum class PromptUse { kAnswered, kContinuedByText, kScoredAlone };

class PromptBuilder {
 public:
  // Ids must be below `vocab_size`. A prompt far beyond `context` is OutOfRange, and not tokenized.
  PromptBuilder(const Options& options, const TextTools& tools, int vocab_size,
                std::optional<int> context, Console& console);

  // Refuses flags that suit neither the model nor any of the first rows.
  absl::Status CheckFlags(const std::deque<InputRow>& preview) const;

  // Any thread may call these. The first gives what decides how the row's prompt starts, or null.
  const Json* FindSource(const InputRow& row) const;
  absl::StatusOr<std::string> ChooseColumn(const InputRow& row) const;
  // FailedPrecondition is a prompt that uses the result of a row which failed in an earlier job.
  absl::StatusOr<Prompt> Build(const InputRow& row, PromptUse use = PromptUse::kAnswered) const;
  // A chat of one user message, with the row's tools and template variables.
  absl::StatusOr<Prompt> Ask(const InputRow& row, const std::string& message) const;
  // The tokens that go before a plain text: BOS, unless the flags or the text itself say otherwise.
  std::span<const TokenId> StartOf(std::string_view text) const;
  absl::Status CheckIds(std::span<const TokenId> ids) const;
  std::string TextOf(const Prompt& prompt) const;

 private:
  bool has_template() const {
    return !tools_.chat_template.ok() || tools_.chat_template->has_value();
  }
  const std::string& named_column() const {
    return options_.prompt_column.empty() ? options_.messages_column : options_.prompt_column;
  }

  absl::Status CheckColumns(const std::deque<InputRow>& preview) const;
  absl::Status CheckEarlierResults(const InputRow& row) const;
  absl::StatusOr<std::vector<TokenId>> Encode(std::string_view text, bool add_special_tokens) const;
  absl::StatusOr<std::vector<TokenId>> EncodePlain(std::string_view text) const;
  bool StartsWithBos(std::string_view text) const;
  absl::Status FromColumn(const InputRow& row, PromptUse use, Prompt& prompt) const;
  absl::Status FromText(const InputRow& row, const std::string& text, PromptUse use,
                        Prompt& prompt) const;
  absl::Status FromChat(const InputRow& row, Json messages, ChatColumns columns,
                        Prompt& prompt) const;
  absl::StatusOr<Chat> ShapeChat(Json given, ChatColumns columns) const;

  const PromptOptions& options_;
  const TextTools& tools_;
  int vocab_size_;
  std::optional<int> context_;
  Console& console_;
  bool openai_batch_;
  std::optional<ChatRenderer> renderer_;  // if the template could be read
  std::optional<PromptTemplate> prompt_template_;
};

// The columns of `row`, other than `chosen`, that look as if they held a prompt.
std::vector<std::string> OtherPromptColumns(const InputRow& row, std::string_view chosen);

}  // namespace chorus
