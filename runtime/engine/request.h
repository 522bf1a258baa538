// What the model is asked to do for one sequence.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/sampling.h"
#include "runtime/token.h"

namespace chorus {

using RequestId = uint64_t;

struct Request {
  std::vector<TokenId> prompt;  // not empty
  // How many of the prompt's last tokens get a log-probability; at most all but the first.
  int32_t scored_prompt_tokens = 0;
  int32_t max_new_tokens = 0;
  SamplingParams sampling;
  uint64_t random_stream = 0;
  int32_t alternatives = -1;  // as in LogitsRequest
  LogprobsMode logprobs_mode = LogprobsMode::kRaw;
};

}  // namespace chorus
