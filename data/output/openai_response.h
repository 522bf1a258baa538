// A result as the body of a response of OpenAI's API.
#pragma once

#include <string_view>

#include "tasks.pb.h"
#include "text/tokenizer/tokenizer.h"
#include "util/json.h"

namespace chorus {

// A completion with the result as its one choice, or an error. `answer` replaces the result's own.
// `tokenizer` may be null for an error.
Json MakeOpenAiBody(const wire::Result& result, std::string_view answer, std::string_view model,
                    const Tokenizer* tokenizer);

}  // namespace chorus
