#include "text/chat/conversation.h"

#include <cstring>
#include <ranges>

#include "text/chat/jinja/unicode.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// transformers' own text, because a template can tell one mark from another.
constexpr std::string_view kMark = "CONTINUE_FINAL_MESSAGE_TAG ";

Json NormalizeMessage(const Json& message) {
  const Json* reasoning = nullptr;
  for (const std::string_view name : {"reasoning_content", "thinking", "reasoning"}) {
    if (reasoning == nullptr) reasoning = FindMember(message, name);
  }
  Json result = Json::object();
  auto& fields = result.get_ref<Json::object_t&>();
  fields.reserve(message.size() + 2);
  if (reasoning != nullptr) {
    const Json* thinking = FindMember(message, "thinking");
    fields.emplace_back("thinking", thinking != nullptr ? *thinking : *reasoning);
  }
  for (const auto& [name, value] : message.get_ref<const Json::object_t&>()) {
    if (!value.is_null() && name != "thinking") fields.emplace_back(name, value);
  }
  if (reasoning != nullptr) result["reasoning_content"] = *reasoning;
  return result;
}

// The content itself, or the last of its parts that has text.
Json* FindFinalText(Json& message) {
  const auto content = message.find("content");
  if (content == message.end()) return nullptr;
  if (!content->is_array()) return &*content;
  for (Json& part : std::views::reverse(content->get_ref<Json::array_t&>())) {
    if (part.contains("text")) return &part["text"];
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<Json> NormalizeMessages(const Json& messages) {
  if (!messages.is_array()) return Invalid("messages must be a list, not ", PreviewJson(messages));
  if (messages.empty()) return Invalid("the list of messages is empty");
  Json::array_t result;
  result.reserve(messages.size());
  for (const Json& message : messages) {
    if (!message.is_object()) {
      return Invalid("message ", result.size() + 1, " must be an object, not ",
                     PreviewJson(message));
    }
    result.push_back(NormalizeMessage(message));
  }
  return Json(std::move(result));
}

absl::StatusOr<std::string> MarkFinalMessage(Json& normalized_messages) {
  Json* text = FindFinalText(normalized_messages.back());
  if (text == nullptr || !text->is_string()) {
    return Invalid("the final message has no text in its \"content\" to continue");
  }
  std::string original = text->get<std::string>();
  text->get_ref<std::string&>() += kMark;
  return original;
}

absl::Status CutAfterFinalMessage(std::string_view final_text, std::string& prompt) {
  const std::string_view text = StripSpace(final_text);
  const size_t at = prompt.rfind(StripSpace(kMark));
  if (at == std::string::npos || (!text.empty() && memmem(prompt.data(), prompt.size(), text.data(),
                                                          text.size()) == nullptr)) {
    return Invalid("the template drops or changes the final message, so it cannot be continued");
  }
  // A template that trimmed the mark's space would have trimmed the message's too.
  const bool trimmed = prompt.compare(at, kMark.size(), kMark) != 0;
  prompt.resize(at);
  if (trimmed) prompt.resize(jinja::StripTrailingSpace(prompt).size());
  return absl::OkStatus();
}

}  // namespace chorus
