// Reads a row of an OpenAI Batch file: {custom_id, method, url, body}.
#pragma once

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus {

// The most alternatives to a token that a request may ask for.
inline constexpr int kMaxOpenAiAlternatives = 20;

bool IsOpenAiRequest(const Json& row);
// Its messages or its prompt. Null if it has neither.
const Json* FindOpenAiPrompt(const Json& row);

// How many choices it asks for, if it says so and that is valid.
std::optional<int> CountOpenAiChoices(const Json& row);

// Converts the request to a chorus row with a prompt column and `sampling`. An unsupported field is
// an error.
absl::StatusOr<Json> TranslateOpenAiRequest(const Json& row);

}  // namespace chorus
