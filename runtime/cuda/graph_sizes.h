// The sizes of step that get a CUDA graph.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>

#include "runtime/backend.h"

namespace chorus::cuda {

// For decode steps. From 8 on, padding adds at most 7 tokens or a quarter.
constexpr int64_t GraphBucket(int64_t tokens) {
  const auto count = static_cast<uint64_t>(tokens);
  if (count <= 8) return static_cast<int64_t>(std::bit_ceil(count));
  return RoundUp(tokens, std::clamp<int64_t>(std::bit_floor(count) / 4, 8, 64));
}

// A light step has a graph for each pair of sizes, so it takes fewer of each. They lie furthest
// apart where products are bound by memory, and padding costs little. `most_tokens` is the job's
// limit.
constexpr std::optional<StepSize> GraphSizeOf(const CohortStep& step, int64_t most_tokens) {
  if (step.kind == StepKind::kHeavy) return std::nullopt;
  if (step.kind == StepKind::kDecode) {
    const int64_t tokens = std::min(GraphBucket(step.tokens), most_tokens);
    return StepSize{tokens, tokens};
  }
  const int64_t unit = std::clamp<int64_t>(std::bit_floor<uint32_t>(step.tokens) / 2, 16, 64);
  const int64_t tokens = std::min(RoundUp(step.tokens, unit), most_tokens);
  int64_t requests = step.requests == 0 ? 0 : 8;
  while (requests < step.requests) requests *= 4;
  return StepSize{tokens, std::min(requests, tokens)};
}

}  // namespace chorus::cuda
