// A step as runs: the adjacent tokens of one sequence. Attention is planned from these.
#pragma once

#include <span>
#include <vector>

#include "parallel/range.h"
#include "runtime/step_plan.h"

namespace chorus::cuda {

// Each kind may go to another kernel. Short runs, such as drafts, always go to ours.
enum class RunKind { kSingle, kShort, kLong };
inline constexpr int kRunKinds = 3;

struct TokenRun {
  RunKind kind() const {
    return tokens == 1 ? RunKind::kSingle : tokens < kLongRun ? RunKind::kShort : RunKind::kLong;
  }
  int32_t end_token() const { return first_token + tokens; }

  int32_t first_token;
  int32_t tokens;
  int32_t keys;  // that its last token sees without a window
  int32_t seat;
  int32_t shared_spans;  // with the run before it
};

void FindRuns(std::span<const PlannedToken> tokens, std::vector<TokenRun>& runs);

// Two or more adjacent runs of one kind, whose first `spans` have the same keys and values.
struct SharingGroup {
  int32_t first_token() const { return runs.front().first_token; }
  int32_t tokens() const { return runs.back().end_token() - first_token(); }

  std::span<const TokenRun> runs;
  int32_t spans;
};

// In order. A group has at most `most_tokens`.
void FindSharingGroups(std::span<const TokenRun> runs, int64_t most_tokens,
                       std::vector<SharingGroup>& groups);

}  // namespace chorus::cuda
