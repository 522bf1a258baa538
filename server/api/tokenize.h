// vLLM's /tokenize and /detokenize.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "tasks/task_tools.h"

namespace chorus::server {

// Any thread may use it. Its methods take a request's body, and return that of the response.
class TokenizerApi {
 public:
  // `tools` are rank 0's, and outlive it.
  explicit TokenizerApi(const TaskTools& tools);

  // The ids that the same prompt or chat has as a request, though it may be longer than the
  // context.
  absl::StatusOr<std::string> Tokenize(const Json& given) const;
  absl::StatusOr<std::string> Detokenize(const Json& body) const;

 private:
  const TaskTools& tools_;
  const PromptBuilder prompts_;
};

}  // namespace chorus::server
