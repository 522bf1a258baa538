// SGLang's /generate, which RL frameworks use: token ids in and out, with their log-probabilities.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/api/call.h"

namespace chorus::server {

// `tools` are rank 0's, and outlive the call.
absl::StatusOr<std::unique_ptr<Call>> MakeGenerateCall(const Json& body, const TaskTools& tools);

}  // namespace chorus::server
