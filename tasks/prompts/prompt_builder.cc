#include "tasks/prompts/prompt_builder.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "tasks/column_names.h"
#include "tasks/earlier_job.h"
#include "tasks/prompts/chat_messages.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr std::string_view kNoTemplate =
    "the model has no chat template; give one with --chat-template";

constexpr std::string_view kNoReplyYet =
    "--user-turn would follow a user's message, and not a reply; run the earlier turn with "
    "--return-messages, and this one without --prompt-column or --prompt-template";

bool IsAnswered(PromptUse use) {
  return use == PromptUse::kAnswered || use == PromptUse::kRequested;
}

Json UserTurn(const std::string& text) {
  return Json::array({{{"role", "user"}, {"content", text}}});
}

}  // namespace

absl::StatusOr<std::vector<TokenId>> ReadTokenIds(const Json& list, std::string_view name) {
  if (!list.is_array()) return Invalid(name, " is ", PreviewJson(list), "; expected a list");
  std::vector<TokenId> ids;
  for (const Json& id : list) {
    if (!id.is_number_integer())
      return Invalid(name, " holds ", PreviewJson(id), "; expected whole numbers");
    if (!id.is_number_unsigned() || id.get<uint64_t>() > INT32_MAX) {
      return Invalid("token id ", PreviewJson(id), " is outside the vocabulary");
    }
    ids.push_back(id.get<TokenId>());
  }
  return ids;
}

PromptBuilder::PromptBuilder(const PromptOptions& options, const TextTools& tools, int vocab_size,
                             std::optional<int> context, Console& console, bool keeps_messages)
    : options_(options),
      tools_(tools),
      vocab_size_(vocab_size),
      context_(context),
      console_(console),
      keeps_messages_(keeps_messages) {
  if (tools.chat_template.ok() && has_template()) renderer_.emplace(**tools.chat_template);
  // The caller must have checked that it compiles, as the command line's parser does.
  if (!options_.prompt_template.empty())
    prompt_template_ = *PromptTemplate::Compile(options_.prompt_template_text, tools.template_time);
  if (options_.user_turn)
    user_turn_ = *PromptTemplate::Compile(*options_.user_turn, tools.template_time, "--user-turn");
}

absl::Status PromptBuilder::CheckFlags(const RowPreview& preview) const {
  if (options_.chat.value_or(false) || tools_.template_was_given ||
      !options_.messages_column.empty() || user_turn_) {
    RETURN_IF_ERROR(tools_.chat_template.status());
    if (!has_template()) return Invalid(kNoTemplate);
  }
  return CheckColumns(preview);
}

std::optional<std::string> PromptBuilder::ThinkingKey() const {
  return renderer_ ? renderer_->thinking_key() : std::nullopt;
}

absl::StatusOr<Prompt> PromptBuilder::Build(const Row& row, PromptUse use,
                                            const wire::RequestOptions& asked) const {
  RETURN_IF_ERROR(row.error);
  RETURN_IF_ERROR(CheckEarlierResults(row));
  // Such a line may be a comment or a Markdown fence, and not meant as a prompt.
  if (row.first_among_json)
    console_.Notice(row.origin +
                    " is not a JSON object, so it and any other such line is a plain prompt");
  Prompt prompt{.continues_message = asked.has_continue_final_message()
                                         ? asked.continue_final_message()
                                         : options_.continue_final_message};
  if (prompt_template_) {
    ASSIGN_OR_RETURN(const std::string text, prompt_template_->Render(row));
    RETURN_IF_ERROR(FromText(row, text, use, prompt));
  } else {
    RETURN_IF_ERROR(FromColumn(row, use, prompt));
  }
  const std::optional<bool> add_special_tokens =
      asked.has_add_special_tokens() ? asked.add_special_tokens() : options_.add_special_tokens;
  if (prompt.chat && add_special_tokens == true) AddMissingBos(prompt.ids);
  // An empty prompt gets no BOS, so that it stays empty and is refused later.
  const bool needs_ids = IsAnswered(use) || use == PromptUse::kContinuedByIds;
  if (needs_ids && !prompt.chat && prompt.text && !prompt.text->empty()) {
    ASSIGN_OR_RETURN(prompt.ids, EncodePlain(*prompt.text, add_special_tokens, use));
  }
  RETURN_IF_ERROR(CheckIds(prompt.ids));
  prompt.starts_reply |= options_.as_first_release;
  return prompt;
}

absl::StatusOr<Prompt> PromptBuilder::Ask(const Row& row, const std::string& message) const {
  Prompt prompt{.continues_message = options_.continue_final_message};
  RETURN_IF_ERROR(FromChat(row, UserTurn(message), ToolsOf(row), PromptUse::kAnswered, prompt));
  if (options_.add_special_tokens == true) AddMissingBos(prompt.ids);
  return prompt;
}

absl::StatusOr<std::vector<TokenId>> PromptBuilder::Encode(std::string_view text,
                                                           bool add_special_tokens,
                                                           PromptUse use) const {
  if (context_ && IsAnswered(use) && tools_.tokenizer->IsFarLongerThan(text, *context_)) {
    return absl::OutOfRangeError(absl::StrCat("the prompt has ", text.size(),
                                              " bytes, which is far beyond the context of ",
                                              *context_, " tokens (--max-seq-length)"));
  }
  return tools_.tokenizer->Encode(text, add_special_tokens);
}

absl::StatusOr<std::vector<TokenId>> PromptBuilder::EncodePlain(
    std::string_view text, std::optional<bool> add_special_tokens, PromptUse use) const {
  if (add_special_tokens.value_or(options_.as_first_release))
    return Encode(text, !StartsWithBos(text), use);
  // A tokenizer that was saved for training may add EOS too, after which a model starts a new text.
  ASSIGN_OR_RETURN(std::vector<TokenId> ids, Encode(text, /*add_special_tokens=*/false, use));
  const std::span<const TokenId> start =
      add_special_tokens == false ? std::span<const TokenId>() : StartOf(text);
  ids.insert(ids.begin(), start.begin(), start.end());
  return ids;
}

void PromptBuilder::AddMissingBos(std::vector<TokenId>& ids) const {
  const std::span<const TokenId> bos = tools_.tokenizer->special_prefix();
  if (std::ranges::mismatch(bos, ids).in1 != bos.end())
    ids.insert(ids.begin(), bos.begin(), bos.end());
}

// True of text that a chat template has already formatted. A second BOS would harm the output.
bool PromptBuilder::StartsWithBos(std::string_view text) const {
  const std::span<const TokenId> bos = tools_.tokenizer->special_prefix();
  return !bos.empty() &&
         text.starts_with(tools_.tokenizer->Decode(bos, /*skip_special_tokens=*/false));
}

std::span<const TokenId> PromptBuilder::StartOf(std::string_view text) const {
  if (!options_.add_special_tokens.value_or(true) || StartsWithBos(text)) return {};
  return tools_.tokenizer->special_prefix();
}

absl::Status PromptBuilder::CheckIds(std::span<const TokenId> ids) const {
  for (const TokenId id : ids) {
    if (id >= vocab_size_)
      return Invalid("token id ", id, " is outside the vocabulary of ", vocab_size_);
  }
  return absl::OkStatus();
}

absl::Status PromptBuilder::FromColumn(const Row& row, PromptUse use, Prompt& prompt) const {
  ASSIGN_OR_RETURN(prompt.column, ChooseColumn(row));
  const Json& value = *row.FindColumn(prompt.column);
  const bool was_returned = prompt.column.ends_with(kMessagesSuffix);
  const auto from_chat = [&](Json messages) {
    ChatColumns columns = ChatColumnsOf(row);
    if (was_returned && columns.tools.empty())
      columns.tools = ObjectsIn(row, LatestResultColumn(row, kToolsSuffix));
    return FromChat(row, std::move(messages), std::move(columns), use, prompt);
  };
  if (value.is_array() && !value.empty() && value[0].is_object())
    return from_chat(row.Unpadded(value));
  if (prompt.column == "prompt_token_ids") {
    if (user_turn_) return Invalid("--user-turn needs a chat, and the prompt is token ids");
    ASSIGN_OR_RETURN(prompt.ids, ReadTokenIds(value, prompt.column));
    return absl::OkStatus();
  }
  const bool wants_chat =
      prompt.column == "messages" || (prompt.column == options_.messages_column && !row.plain());
  if (value.is_string()) {
    const std::string& text = value.get_ref<const std::string&>();
    // A CSV cell can hold a list only as JSON text.
    if (wants_chat || row.kind == RowKind::kCells || (was_returned && user_turn_)) {
      ASSIGN_OR_RETURN(std::optional<Json> chat, Annotate(ParseChatInString(text), prompt.column));
      if (chat) return from_chat(*std::move(chat));
    }
    if (!wants_chat || prompt.column == options_.prompt_column)
      return FromText(row, text, use, prompt);
  }
  return Invalid(prompt.column, " is ", PreviewJson(value), "; expected ",
                 wants_chat ? "" : "text or ", "a list of messages");
}

absl::Status PromptBuilder::FromText(const Row& row, const std::string& text, PromptUse use,
                                     Prompt& prompt) const {
  prompt.text = text;
  if (text.empty() || use == PromptUse::kRequested) return absl::OkStatus();
  const bool alone = use == PromptUse::kScoredAlone && !options_.as_first_release;
  const bool wraps = (!options_.prompt_column.empty() || prompt_template_ ||
                      use == PromptUse::kContinuedByMessages) &&
                     !alone;
  if (options_.chat.value_or(wraps && has_template())) {
    return FromChat(row, UserTurn(text), ToolsOf(row), use, prompt);
  }
  if (options_.system || !options_.tools.is_null() || options_.continue_final_message ||
      !options_.until_role.empty() || !options_.template_arguments.empty() ||
      tools_.template_was_given) {
    console_.Notice(
        "the flags for chats and their template have no effect on plain prompts, unless --chat "
        "wraps them");
  }
  if (has_template() && !options_.chat && !alone) {
    console_.Notice(
        "this is a chat model, and plain prompts reach it without its template; --chat "
        "wraps them as a user message, and --no-chat hides this notice");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> PromptBuilder::RenderUserTurn(const Row& row) const {
  ASSIGN_OR_RETURN(std::string text, user_turn_->Render(row));
  if (text.empty()) return Invalid("--user-turn gives an empty message");
  return text;
}

absl::StatusOr<Chat> PromptBuilder::ShapeChat(const Row& row, Json given, ChatColumns columns,
                                              PromptUse use, bool continues_message) const {
  ASSIGN_OR_RETURN(Chat chat, ReadChat(std::move(given), std::move(columns), options_.until_role));
  if (chat.tools.is_null()) chat.tools = options_.tools;
  Json& messages = chat.messages;
  if (user_turn_) {
    if (messages.back()["role"] == "user") return Invalid(kNoReplyYet);
    ASSIGN_OR_RETURN(const std::string text, RenderUserTurn(row));
    messages.push_back(UserTurn(text)[0]);
  }
  if (messages.back()["role"] == "assistant" && options_.until_role.empty() && !continues_message &&
      use != PromptUse::kRequested && use != PromptUse::kContinuedByMessages) {
    return Invalid(
        "the chat ends with an assistant turn; give --messages-until-role user to answer "
        "anew, or --continue-final-message to go on with it");
  }
  if (options_.system && !StartsWithInstructions(messages)) {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", *options_.system}});
  }
  return chat;
}

absl::Status PromptBuilder::FromChat(const Row& row, Json messages, ChatColumns columns,
                                     PromptUse use, Prompt& prompt) const {
  if (!tools_.chat_template.ok()) {
    return Invalid(absl::StrReplaceAll(tools_.chat_template.status().message(),
                                       {{(tools_.settings_folder / "").native(), ""}}));
  }
  if (!has_template()) return Invalid(kNoTemplate);
  Json documents = std::move(columns.documents);
  ASSIGN_OR_RETURN(Chat chat, ShapeChat(row, std::move(messages), std::move(columns), use,
                                        prompt.continues_message));
  Json arguments = options_.template_arguments;
  if (!documents.is_null()) {
    // Only a notice, since many datasets have the documents in the messages already.
    if (!renderer_->prints_documents())
      console_.Notice(
          "the chat template has no place for the column documents, so it is in no prompt");
    arguments["documents"] = std::move(documents);
  }
  if (const Json* own = FindMember(row.columns, "chat_template_kwargs")) {
    if (!own->is_object())
      return Invalid("chat_template_kwargs is ", PreviewJson(*own), "; expected an object");
    arguments.update(row.Unpadded(*own));
  }
  prompt.chat = true;
  prompt.tools = chat.tools;
  if (keeps_messages_ || use == PromptUse::kContinuedByMessages) prompt.messages = chat.messages;
  if (use == PromptUse::kContinuedByMessages) prompt.template_arguments = arguments;
  prompt.starts_reply =
      !prompt.continues_message || chat.messages.back().value("content", Json()) == Json("");
  return RenderChat(std::move(chat), arguments, use, prompt);
}

absl::StatusOr<Prompt> PromptBuilder::WithMessages(const Prompt& like, Json messages,
                                                   bool starts_reply) const {
  Json arguments = like.template_arguments;
  arguments["add_generation_prompt"] = starts_reply;
  Prompt prompt{.column = like.column, .chat = true, .starts_reply = starts_reply};
  RETURN_IF_ERROR(RenderChat({std::move(messages), like.tools}, arguments,
                             PromptUse::kContinuedByMessages, prompt));
  if (options_.add_special_tokens == true) AddMissingBos(prompt.ids);
  return prompt;
}

absl::Status PromptBuilder::RenderChat(Chat chat, const Json& arguments, PromptUse use,
                                       Prompt& prompt) const {
  ASSIGN_OR_RETURN(prompt.text,
                   renderer_->Render(std::move(chat), arguments, prompt.continues_message));
  ASSIGN_OR_RETURN(prompt.ids, Encode(*prompt.text, /*add_special_tokens=*/false, use));
  return absl::OkStatus();
}

std::string PromptBuilder::TextOf(const Prompt& prompt) const {
  return prompt.text ? *prompt.text
                     : tools_.tokenizer->Decode(prompt.ids, /*skip_special_tokens=*/false);
}

}  // namespace chorus
