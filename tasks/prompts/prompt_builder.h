// Finds a row's prompt, and turns it into the text and tokens that the model gets.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/locate/text_tools.h"
#include "tasks/options.h"
#include "tasks/prompts/chat_renderer.h"
#include "tasks/prompts/prompt_template.h"
#include "util/console.h"

namespace chorus {

struct Prompt {
  std::string column;  // empty if it is from --prompt-template
  bool chat = false;
  bool starts_reply = false;        // a chat whose last message is not continued
  std::optional<std::string> text;  // none if the row gave ids
  std::vector<TokenId> ids;
  Json tools;               // of a chat, if it has any
  Json messages;            // of a chat, if the builder keeps them or messages will continue it
  Json template_arguments;  // only in the second case
  bool continues_message = false;  // --continue-final-message, or a request's own choice
};

enum class PromptUse {
  kAnswered,
  // For an OpenAI request: a text is never wrapped as a chat, and a chat may end with any role.
  kRequested,
  // The rest are for scoring, where a prompt may be longer than the context. For the next two a
  // plain text is not tokenized, as the caller first appends its continuation or adds BOS.
  kContinuedByText,
  kScoredAlone,          // wrapped as a chat only with --chat
  kContinuedByIds,       // the tokens of kAnswered, however many
  kContinuedByMessages,  // a text is wrapped as a chat, and a chat may end with any role
};

class PromptBuilder {
 public:
  // Ids must be below `vocab_size`. A prompt far beyond `context` is OutOfRange, and not tokenized.
  PromptBuilder(const PromptOptions& options, const TextTools& tools, int vocab_size,
                std::optional<int> context, Console& console, bool keeps_messages = false);

  // Refuses flags that suit neither the model nor any of the first rows.
  absl::Status CheckFlags(const RowPreview& preview) const;

  // The columns that a flag or a template names.
  std::vector<std::string> NamedColumns() const;
  // The columns that are read beside a chat that an earlier job returned.
  std::vector<std::string> EarlierColumns(const Row& row) const;
  // The key of an assistant's message from which the chat template takes its thinking, if any.
  std::optional<std::string> ThinkingKey() const;

  // Any thread may call these. FindSource returns the column that the prompt starts from, or null.
  const Json* FindSource(const Row& row) const;
  absl::StatusOr<std::string> ChooseColumn(const Row& row) const;
  // Returns FailedPrecondition if the prompt uses a result that failed in an earlier job.
  // What `asked` sets goes before the flags.
  absl::StatusOr<Prompt> Build(const Row& row, PromptUse use = PromptUse::kAnswered,
                               const wire::RequestOptions& asked = {}) const;
  // A chat of one user message, with the row's tools and template variables.
  absl::StatusOr<Prompt> Ask(const Row& row, const std::string& message) const;
  // Other messages, rendered like those of `like`, which was built for kContinuedByMessages.
  absl::StatusOr<Prompt> WithMessages(const Prompt& like, Json messages, bool starts_reply) const;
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
  // That one, or else for --user-turn the latest chat that an earlier job returned.
  std::string NamedOrEarlierColumn(const Row& row) const;

  absl::Status CheckColumns(const RowPreview& preview) const;
  absl::Status CheckEarlierResults(const Row& row) const;
  absl::StatusOr<std::vector<TokenId>> Encode(std::string_view text, bool add_special_tokens,
                                              PromptUse use = PromptUse::kAnswered) const;
  absl::StatusOr<std::vector<TokenId>> EncodePlain(std::string_view text,
                                                   std::optional<bool> add_special_tokens,
                                                   PromptUse use) const;
  void AddMissingBos(std::vector<TokenId>& ids) const;
  bool StartsWithBos(std::string_view text) const;
  absl::Status FromColumn(const Row& row, PromptUse use, Prompt& prompt) const;
  absl::Status FromText(const Row& row, const std::string& text, PromptUse use,
                        Prompt& prompt) const;
  absl::Status FromChat(const Row& row, Json messages, ChatColumns columns, PromptUse use,
                        Prompt& prompt) const;
  absl::Status RenderChat(Chat chat, const Json& arguments, PromptUse use, Prompt& prompt) const;
  absl::StatusOr<Chat> ShapeChat(const Row& row, Json given, ChatColumns columns, PromptUse use,
                                 bool continues_message) const;
  void NoteSkippedReply(const Row& row) const;
  absl::StatusOr<std::string> RenderUserTurn(const Row& row) const;

  const PromptOptions& options_;
  const TextTools& tools_;
  int vocab_size_;
  std::optional<int> context_;
  Console& console_;
  bool keeps_messages_;
  std::optional<ChatRenderer> renderer_;  // if the template could be read
  std::optional<PromptTemplate> prompt_template_;
  std::optional<PromptTemplate> user_turn_;
};

// `name` is what an error calls the list.
absl::StatusOr<std::vector<TokenId>> ReadTokenIds(const Json& list, std::string_view name);

// The columns of `row`, other than `chosen`, that look as if they held a prompt.
std::vector<std::string> OtherPromptColumns(const Row& row, std::string_view chosen);

}  // namespace chorus
