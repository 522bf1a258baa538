#include "launch/input/prompt_builder.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "runtime/util/status.h"

namespace chorus {
namespace {

constexpr auto kPromptColumns =
    std::to_array<std::string_view>({"prompt_token_ids", "messages", "text", "prompt", "input"});
constexpr auto kLikelyColumns = std::to_array<std::string_view>(
    {"instruction", "question", "query", "problem", "context", "conversation", "conversations",
     "system", "system_prompt", "content", "inputs", "prompts"});
constexpr auto kUsualRoles =
    std::to_array<std::string_view>({"system", "user", "assistant", "tool"});
constexpr std::string_view kNoTemplate =
    "the model has no chat template; give one with --chat-template";

std::string ListColumns(const InputRow& row) {
  std::string list;
  for (const auto& [name, value] : row.columns.items())
    absl::StrAppend(&list, list.empty() ? "" : ", ", name);
  return list.empty() ? "it has no columns" : "its columns are " + Abbreviate(list, 300);
}

absl::StatusOr<std::vector<TokenId>> ReadIds(const Json& list) {
  if (!list.is_array())
    return Invalid("prompt_token_ids is ", PreviewJson(list), "; expected a list");
  std::vector<TokenId> ids;
  for (const Json& id : list) {
    if (!id.is_number_integer())
      return Invalid("prompt_token_ids holds ", PreviewJson(id), "; expected whole numbers");
    if (!id.is_number_unsigned() || id.get<uint64_t>() > INT32_MAX) {
      return Invalid("token id ", PreviewJson(id), " is outside the vocabulary");
    }
    ids.push_back(id.get<TokenId>());
  }
  return ids;
}

// A template would print or drop what is refused here, without a word.
absl::Status CheckMessage(const Json& message) {
  const Json* role = FindMember(message, "role");
  if (role == nullptr || !role->is_string()) {
    return Invalid("expected an object with role and content, not ", PreviewJson(message));
  }
  const Json* content = FindMember(message, "content");
  if (content == nullptr)
    return *role == "assistant" ? absl::OkStatus() : Invalid("it has no content");
  if (content->is_string() || *role == "tool") return absl::OkStatus();
  if (!content->is_array())
    return Invalid("its content is ", PreviewJson(*content), "; expected text");
  for (const Json& part : *content) {
    if (!part.is_string() && FindMember(part, "text") == nullptr) {
      return Unsupported("it has a part that is not text: ", PreviewJson(part));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status PromptBuilder::CheckFlags(const std::deque<InputRow>& preview) const {
  if (options_.chat.value_or(false) || !options_.chat_template.empty() ||
      !options_.messages_column.empty()) {
    RETURN_IF_ERROR(tools_.chat_template.status());
    if (!has_template()) return Invalid(kNoTemplate);
  }
  if (named_column().empty()) return absl::OkStatus();
  const InputRow* example = nullptr;
  for (const InputRow& row : preview) {
    if (row.columns.contains(named_column())) return absl::OkStatus();
    if (example == nullptr && row.error.ok() && !row.plain) example = &row;
  }
  if (example == nullptr) return absl::OkStatus();
  return Invalid(example->place, " has no column ", named_column(), "; ", ListColumns(*example));
}

absl::StatusOr<std::string> PromptBuilder::FindColumn(const InputRow& row) const {
  if (!named_column().empty() && !row.plain) {
    if (FindMember(row.columns, named_column())) return named_column();
    return Invalid("the column ", named_column(), " is missing or null");
  }
  for (const std::string_view column : kPromptColumns) {
    if (FindMember(row.columns, column)) return std::string(column);
  }
  return Invalid("the row has no prompt_token_ids, messages, text, prompt or input; ",
                 ListColumns(row), "; name one with --prompt-column or --messages-column");
}

absl::StatusOr<Prompt> PromptBuilder::Build(const InputRow& row) const {
  RETURN_IF_ERROR(row.error);
  // It may be a comment or a Markdown fence.
  if (row.first_among_json)
    console_.Notice(row.place +
                    " is not a JSON object, so it and any other such line is a plain prompt");
  Prompt prompt;
  ASSIGN_OR_RETURN(prompt.column, FindColumn(row));
  const Json& value = row.columns[prompt.column];
  const bool is_chat = value.is_array() && !value.empty() && value[0].is_object();
  const bool wants_chat =
      prompt.column == "messages" || (prompt.column == options_.messages_column && !row.plain);
  if (is_chat) {
    RETURN_IF_ERROR(FromChat(row, value, prompt));
  } else if (prompt.column == "prompt_token_ids") {
    ASSIGN_OR_RETURN(prompt.ids, ReadIds(value));
  } else if (value.is_string() && (!wants_chat || prompt.column == options_.prompt_column)) {
    RETURN_IF_ERROR(FromText(row, value.get_ref<const std::string&>(), prompt));
  } else {
    return Invalid(prompt.column, " is ", PreviewJson(value), "; expected ",
                   wants_chat ? "" : "text or ", "a list of messages");
  }
  for (const TokenId id : prompt.ids) {
    if (id >= vocab_size_)
      return Invalid("token id ", id, " is outside the vocabulary of ", vocab_size_);
  }
  return prompt;
}

absl::Status PromptBuilder::FromText(const InputRow& row, const std::string& text,
                                     Prompt& prompt) const {
  // An empty prompt stays empty: neither a template nor BOS makes it a question.
  prompt.text = text;
  if (text.empty()) return absl::OkStatus();
  if (options_.chat.value_or(!options_.prompt_column.empty() && has_template())) {
    return FromChat(row, Json::array({{{"role", "user"}, {"content", text}}}), prompt);
  }
  if (options_.system || options_.continue_final_message || !options_.until_role.empty() ||
      !options_.template_arguments.empty() || !options_.chat_template.empty()) {
    console_.Notice(
        "the flags for chats and their template have no effect on plain prompts, unless --chat "
        "wraps them");
  }
  if (has_template() && !options_.chat) {
    console_.Notice(
        "this is a chat model, and plain prompts reach it without its template; --chat "
        "wraps them as a user message, and --no-chat hides this notice");
  }
  if (!options_.add_special_tokens && !tools_.tokenizer->special_prefix().empty()) {
    console_.Notice(
        "the tokenizer would start a plain prompt with BOS; chorus adds it only with "
        "--add-special-tokens");
  }
  ASSIGN_OR_RETURN(prompt.ids, tools_.tokenizer->Encode(text, options_.add_special_tokens));
  return absl::OkStatus();
}

absl::Status PromptBuilder::ShapeChat(Json& messages) const {
  if (!options_.until_role.empty()) {
    while (!messages.empty() && (FindMember(messages.back(), "role") == nullptr ||
                                 messages.back()["role"] != options_.until_role)) {
      messages.erase(messages.size() - 1);
    }
    if (messages.empty())
      return Invalid("the chat has no message of the role ", options_.until_role);
  }
  for (size_t i = 0; i < messages.size(); ++i) {
    if (const absl::Status status = CheckMessage(messages[i]); !status.ok()) {
      return Annotate(status, absl::StrCat("message ", i + 1));
    }
    if (std::ranges::count(kUsualRoles, messages[i]["role"].get<std::string>()) == 0) {
      console_.Notice(
          "a message's role is none of system, user, assistant and tool; the template gets it as "
          "it is");
    }
  }
  if (messages.back()["role"] == "assistant" && options_.until_role.empty() &&
      !options_.continue_final_message) {
    return Invalid(
        "the chat ends with an assistant turn; give --messages-until-role user to answer "
        "anew, or --continue-final-message to go on with it");
  }
  if (options_.system && messages[0]["role"] != "system") {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", *options_.system}});
  }
  return absl::OkStatus();
}

absl::Status PromptBuilder::FromChat(const InputRow& row, Json messages, Prompt& prompt) const {
  RETURN_IF_ERROR(tools_.chat_template.status());
  if (!has_template()) return Invalid(kNoTemplate);
  RETURN_IF_ERROR(ShapeChat(messages));

  const Json* tools = FindMember(row.columns, "tools");
  if (tools != nullptr && !tools->is_array())
    return Invalid("tools is ", PreviewJson(*tools), "; expected a list");
  Json arguments = options_.template_arguments;
  if (const Json* own = FindMember(row.columns, "chat_template_kwargs")) {
    if (!own->is_object())
      return Invalid("chat_template_kwargs is ", PreviewJson(*own), "; expected an object");
    arguments.update(*own);
  }
  prompt.chat = true;
  ASSIGN_OR_RETURN(prompt.text,
                   (*tools_.chat_template)
                       ->Render({&messages, tools, &arguments, options_.continue_final_message}));
  ASSIGN_OR_RETURN(prompt.ids,
                   tools_.tokenizer->Encode(*prompt.text, /*add_special_tokens=*/false));

  const std::span<const TokenId> bos = tools_.tokenizer->special_prefix();
  const bool has_bos = std::ranges::mismatch(bos, prompt.ids).in1 == bos.end();
  if (options_.add_special_tokens && !has_bos)
    prompt.ids.insert(prompt.ids.begin(), bos.begin(), bos.end());
  return absl::OkStatus();
}

std::string PromptBuilder::TextOf(const Prompt& prompt) const {
  return prompt.text ? *prompt.text
                     : tools_.tokenizer->Decode(prompt.ids, /*skip_special_tokens=*/false);
}

std::vector<std::string> OtherPromptColumns(const InputRow& row, std::string_view chosen) {
  std::vector<std::string> others;
  for (const auto& [name, value] : row.columns.items()) {
    const std::string lower = absl::AsciiStrToLower(name);
    const bool likely =
        std::ranges::count(kPromptColumns, lower) + std::ranges::count(kLikelyColumns, lower) > 0;
    if (likely && name != chosen && !value.is_null()) others.push_back(name);
  }
  return others;
}

}  // namespace chorus
