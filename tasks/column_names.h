// The columns that mean something to chorus, and how a header may spell them.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"

namespace chorus {

// The first of these that a row has is its prompt.
inline constexpr auto kPromptColumns =
    std::to_array<std::string_view>({"prompt_token_ids", "messages", "text", "prompt", "input"});
// These hold lists or objects, which a table may store as JSON in a string.
inline constexpr auto kStructuredColumns = std::to_array<std::string_view>(
    {"prompt_token_ids", "messages", "tools", "chat_template_kwargs", "sampling"});
// A chat's prompt also uses these columns, if they have the right form.
inline constexpr std::string_view kSystemColumn = "system";
inline constexpr std::string_view kFunctionsColumn = "functions";
inline constexpr std::string_view kDocumentsColumn = "documents";
inline constexpr std::array kColumnsBesideChat = {kSystemColumn, kFunctionsColumn,
                                                  kDocumentsColumn};

// A job's further columns are named by its output column and one of these.
inline constexpr std::string_view kReasoningSuffix = "_reasoning";
inline constexpr std::string_view kParsedSuffix = "_parsed";
inline constexpr std::string_view kToolCallsSuffix = "_tool_calls";
inline constexpr std::string_view kMessagesSuffix = "_messages";
inline constexpr std::string_view kToolsSuffix = "_tools";
inline constexpr std::string_view kMetaSuffix = "_meta";
inline constexpr std::array kResultSuffixes = {kReasoningSuffix, kParsedSuffix, kToolCallsSuffix,
                                               kMessagesSuffix, kToolsSuffix};

// A normalized name, which is equal for "Question text", " question_text" and "QuestionText".
inline std::string LooseName(std::string_view name) {
  std::string loose = absl::AsciiStrToLower(name);
  std::erase_if(loose, [](char c) { return absl::ascii_isspace(c) || c == '_' || c == '-'; });
  return loose;
}

}  // namespace chorus
