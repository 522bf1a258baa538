// A model's reply, before and after it is taken apart.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/token.h"
#include "util/json.h"

namespace chorus {

struct ToolCall {
  std::string name;
  std::string arguments;  // a JSON object, as Python's json.dumps(ensure_ascii=False) writes it
  std::string id;         // if the model wrote one
};

struct Reply {
  // Without the thinking and the calls. A call that doesn't parse stays in it, with its markers.
  std::string answer;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
  std::string call_error;  // why the first call that stayed as text didn't parse; else empty
};

struct ReplyInput {
  // Without the end token. If there are none, the markers are looked for in `text`.
  std::span<const TokenId> tokens;
  std::optional<TokenId> end_token;  // if one ended it
  // The tokens' decoded text, perhaps cut short at a stop word, or ending with a kept one.
  std::string_view text;
  bool keeps_special_tokens = false;  // in `text`
  bool continues_text = false;        // Tokenizer::Decode's `inside`
  std::string_view prefix;            // from ReplyFormat::PrefixOf
  const Json* tools = nullptr;        // OpenAI's list, for the types of arguments
  bool splits_reasoning = true;       // else the thinking stays in `answer`, as the model wrote it
  bool parses_calls = true;           // else the calls do
};

// In a format such as gpt-oss's, the thinking, the answer and a call are each a message with a
// header. Both are empty for other formats.
struct MessageHeaders {
  std::string_view next;    // starts each message after the first
  std::string_view answer;  // then makes it the answer
};

struct CallableTool {
  std::string name;
  Json parameters;  // a schema that XGrammar compiles
};

}  // namespace chorus
