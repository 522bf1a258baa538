// What the model is asked to do for one sequence.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/engine/guide.h"
#include "runtime/sampling.h"
#include "text/token.h"

namespace chorus {

using RequestId = uint64_t;
inline constexpr RequestId kNoRequest = UINT64_MAX;

// Tokens that are not sampled, for the whole response or for its start.
struct Bans {
  // How many of `tokens` are ruled out once `generated` tokens are there.
  int32_t CountAfter(int32_t generated) const {
    if (generated == 0) return static_cast<int32_t>(tokens.size());
    return always + (generated < min_new_tokens ? until_min_length : 0);
  }

  // First `always` of them, then `until_min_length`, then those that only cannot come first.
  std::vector<TokenId> tokens;
  int32_t always = 0;
  int32_t until_min_length = 0;
  int32_t min_new_tokens = 0;
};

struct Request {
  std::vector<TokenId> prompt;  // not empty
  // What an earlier run generated. These count towards `max_new_tokens`, which must be more, and
  // then none of the prompt is scored.
  std::vector<TokenId> generated;
  // How many of the prompt's last tokens get a log-probability; at most all but the first.
  int32_t scored_prompt_tokens = 0;
  // Tokens that are each scored as the one after the prompt, in place of generating. At most as
  // many as a step has tokens.
  std::vector<TokenId> candidates;
  int32_t max_new_tokens = 0;
  SamplingParams sampling;
  Bans bans;
  std::vector<LogitBias> biases;  // of distinct tokens
  std::shared_ptr<Guide> guide;   // optional, and no other request's
  uint64_t random_stream = 0;
  int32_t alternatives = -1;  // as in LogitsRequest
  LogprobsMode logprobs_mode = LogprobsMode::kRaw;
  bool streams = false;  // each token is reported as it comes
  // Later requests will go on from this prompt, and those that do so go first, while it is cached.
  bool will_be_continued = false;
  bool is_continuation = false;
  bool routed_experts = false;  // its completion has routes
  // The scored tokens count as a response, so each gets the log-probability with which it would
  // have been sampled, by `sampling` and `logprobs_mode`. Otherwise they get the model's own.
  bool scores_as_sampled = false;
};

}  // namespace chorus
