// A result as the body of a response of OpenAI's API.
#pragma once

#include <string_view>

#include "tasks.pb.h"
#include "text/tokenizer/tokenizer.h"
#include "util/json.h"

namespace chorus {

// What a body says beside the result.
struct OpenAiChoice {
  int64_t request_index;
  int number;  // among the request's choices
  std::string_view model;
  std::string_view answer;  // in place of the result's
};

// A completion with that one choice, or an error. `tokenizer` may be null for an error.
Json MakeOpenAiBody(const wire::Result& result, const OpenAiChoice& choice,
                    const Tokenizer* tokenizer);

}  // namespace chorus
