// /v1/chat/completions and /v1/completions.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/api/call.h"
#include "tasks/openai_request.h"

namespace chorus::server {

// Of one request: its prompts times its `n`.
inline constexpr int64_t kMaxChoices = 16384;

// `tools` are rank 0's, and outlive the call.
absl::StatusOr<std::unique_ptr<Call>> MakeOpenAiCall(bool chat, const Json& body,
                                                     const TaskTools& tools);

// Gives `call` the prompts, samples, streaming and name of `request`. Another API that can be put
// in terms of a body uses this with ReadOpenAiBody.
absl::Status SetTasksOf(const OpenAiRequest& request, const TaskTools& tools, Call& call);

}  // namespace chorus::server
