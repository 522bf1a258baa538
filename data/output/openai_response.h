// A result as the body of a response of OpenAI's API.
#pragma once

#include <string_view>

#include "tasks.pb.h"
#include "text/tokenizer/tokenizer.h"
#include "util/json.h"

namespace chorus {

// The fields of a response body that don't come from the result.
struct OpenAiChoice {
  int64_t request_index;
  int number;  // among the request's choices
  std::string_view model;
  std::string_view answer;  // replaces the result's text, as it may be trimmed
};

// A completion with that one choice, or an error. `tokenizer` may be null for an error.
Json MakeOpenAiBody(const wire::Result& result, const OpenAiChoice& choice,
                    const Tokenizer* tokenizer);

}  // namespace chorus
