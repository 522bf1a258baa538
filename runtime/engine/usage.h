// What the engine counts. From here a counter reaches the coordinator, the journal, run.json and
// chorus status with no further code. Journals store them by position, so a new one goes last.
#pragma once

#include <array>

#include "util/counters.h"

namespace chorus {

// Of one request, or the sum of several.
struct Usage {
  static constexpr auto counters() {
    return std::to_array<Counter<Usage>>({{"prompt_tokens", &Usage::prompt_tokens},
                                          {"cached_prompt_tokens", &Usage::cached_prompt_tokens},
                                          {"generated_tokens", &Usage::generated_tokens}});
  }

  int64_t prompt_tokens = 0;
  int64_t cached_prompt_tokens = 0;  // that the prefix cache had
  int64_t generated_tokens = 0;
};

// Of an engine as a whole.
struct WorkCounts {
  static constexpr auto counters() {
    return std::to_array<Counter<WorkCounts>>(
        {{"preemptions", &WorkCounts::preemptions},
         {"computed_tokens", &WorkCounts::computed_tokens},
         {"drafted_tokens", &WorkCounts::drafted_tokens},
         {"accepted_tokens", &WorkCounts::accepted_tokens},
         {"masked_steps", &WorkCounts::masked_steps},
         {"mask_wait_microseconds", &WorkCounts::mask_wait_microseconds}});
  }
  bool operator==(const WorkCounts&) const = default;

  int64_t preemptions = 0;
  int64_t computed_tokens = 0;  // that went through the model, as often as they did
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;  // of the drafted ones
  int64_t masked_steps = 0;
  // From when those steps' forward passes were queued, and the tokens before them known, until
  // their masks were made.
  int64_t mask_wait_microseconds = 0;
};

}  // namespace chorus
