// What transformers does to the messages before a template sees them, and to the prompt after.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus {

// Drops null fields, and copies a message's reasoning to each name that templates read it under.
absl::StatusOr<Json> NormalizeMessages(const Json& messages);

// Puts a mark after the final message's text, and returns that text. The mark shows where the
// message ends in the prompt, even if the message is empty or the template trims it.
absl::StatusOr<std::string> MarkFinalMessage(Json& normalized_messages);

// Cuts the prompt at the mark.
absl::Status CutAfterFinalMessage(std::string_view final_text, std::string& prompt);

}  // namespace chorus
