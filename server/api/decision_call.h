// Two APIs for what chorus decide does: questions about a state, answered with probabilities.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/api/call.h"

namespace chorus::server {

// /v1/systemone, whose body is a row of chorus decide. `tools` are rank 0's, and outlive the call.
absl::StatusOr<std::unique_ptr<Call>> MakeSystemOneCall(const Json& body, const TaskTools& tools);
// OpenAI's /v1/decisions.
absl::StatusOr<std::unique_ptr<Call>> MakeDecisionsCall(const Json& body, const TaskTools& tools);

}  // namespace chorus::server
