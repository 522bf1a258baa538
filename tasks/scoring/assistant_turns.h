// Finds the tokens that the model itself would have written, in messages that continue a chat.
#pragma once

#include <vector>

#include "tasks/scoring/continuation.h"

namespace chorus {

// One sequence for each assistant message. Its context is the prompt that `generate` would make of
// the messages before it, since a template may render a turn differently once others follow.
// `prompt` was built for kContinuedByMessages.
absl::StatusOr<std::vector<ScoredSequence>> AssistantTurns(const Prompt& prompt, Json messages,
                                                           const TaskTools& tools);

}  // namespace chorus
