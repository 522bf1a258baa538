// Normalizes the chat formats of datasets to OpenAI's messages, with tools as functions.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tasks/row.h"
#include "util/json.h"

namespace chorus {

// A message's content is text, or a list of text parts, and a tool's may be any value. The
// arguments of a call are an object, or the JSON text of one.
struct Chat {
  Json messages;
  Json tools;  // a list that isn't empty, or null
};

// Where a function has its schema, in OpenAI's format, Anthropic's and MCP's.
inline constexpr std::array kParameterKeys = {"parameters", "input_schema", "inputSchema"};

// The columns that go with a list of messages.
struct ChatColumns {
  Json tools;
  Json documents;
  const Json* system = nullptr;
};

// ChatColumnsOf is for a row that holds a chat. ToolsOf is for a text that is wrapped as a chat,
// and reads only `tools`, since the other columns may be in that text already.
ChatColumns ChatColumnsOf(const Row& row);
ChatColumns ToolsOf(const Row& row);

// Null unless the column holds a list of objects. Any other value is ignored, and is no error.
Json ObjectsIn(const Row& row, std::string_view name);
// Wraps the bare functions that LlamaFactory and OpenAI's legacy format list as tools.
Json AsFunctions(Json tools);

// Gives a function's schema OpenAI's key.
void NameParameters(Json& function);

// Refuses content that a template would print wrongly or drop silently, such as an image.
absl::StatusOr<Chat> ReadChat(Json messages, ChatColumns columns, std::string_view until_role);

// The chat that a string holds as JSON. None if it doesn't look like one.
absl::StatusOr<std::optional<Json>> ParseChatInString(std::string_view text);

bool StartsWithInstructions(const Json& messages);
bool IsTextPart(const Json& part);

// Numbers the calls from 1, and gives each result the id of its call. The ids are nine letters and
// digits, which suits every template.
void NumberToolCalls(Json& messages);
// The same with Kimi's ids, such as "functions.tide:0", from which its model learns a call's tool.
void NameToolCalls(Json& messages);

}  // namespace chorus
