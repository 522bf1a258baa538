#include "runtime/cuda/expansion_plan.h"

#include <algorithm>

#include "runtime/cuda/kernels/attention_work.h"
#include "runtime/cuda/vendor/work_lists.h"

namespace chorus::cuda {
namespace {

constexpr int64_t kValueBytes = 2;
constexpr int64_t kPlaceAlignment = 256;

// The shares of a GPU's peak arithmetic that the two forms of attention are expected to reach.
constexpr double kAbsorbedEfficiency = 0.4;
constexpr double kExpandedEfficiency = 0.6;
// Up to this many keys, attention is too short for idle multiprocessors to matter.
constexpr int64_t kFewKeys = 4096;

int64_t ExpandedValues(const WorkLimits& limits) {
  return limits.expanded_key_dim + limits.expanded_value_dim;
}

void Place(const WorkLimits& limits, ExpansionPlan& plan) {
  const auto after = [](int64_t at, int64_t bytes) { return RoundUp(at + bytes, kPlaceAlignment); };
  const int64_t slot_bytes = limits.head_dim * kValueBytes;
  plan.row_numbers_at = after(0, plan.keys * slot_bytes);
  plan.key_weight_at = after(plan.row_numbers_at, plan.keys * int64_t{sizeof(int32_t)});
  plan.expanded_at =
      after(plan.key_weight_at, plan.heads_in_pass * limits.expanded_key_dim * slot_bytes);
  plan.end =
      plan.expanded_at + plan.keys * plan.heads_in_pass * ExpandedValues(limits) * kValueBytes;
}

// A step of fresh prompts takes one pass. With few heads there is room for longer contexts too.
int64_t ScratchBytesFor(const WorkLimits& limits) {
  constexpr int64_t kMostHeads = 128;
  ExpansionPlan plan{.keys = limits.tokens,
                     .heads_in_pass = std::min(4 * limits.heads, kMostHeads)};
  Place(limits, plan);
  return plan.end;
}

// Gives `plan` the fewest equal passes that fit, and says whether any do.
bool FitPasses(const WorkLimits& limits, int64_t bytes, ExpansionPlan& plan) {
  for (; plan.heads_in_pass > 0; --plan.heads_in_pass) {
    if (limits.heads % plan.heads_in_pass != 0) continue;
    Place(limits, plan);
    if (plan.end <= bytes) return true;
  }
  return false;
}

}  // namespace

int64_t ExpansionBytes(const WorkLimits& limits, DType dtype) {
  const KvCacheView expanded{.dtype = dtype,
                             .head_dim = static_cast<int>(limits.expanded_key_dim),
                             .value_dim = static_cast<int>(limits.expanded_value_dim)};
  return FitsFlashAttention(expanded) && limits.head_dim % 8 == 0 ? ScratchBytesFor(limits) : 0;
}

// Tries each number of runs from the end, where the scheduler puts new prompts, and takes the one
// that saves the most. Costs are multiplications for one head.
ExpansionPlan PlanExpansion(const WorkLimits& limits, std::span<const TokenRun> runs,
                            int multiprocessors) {
  const int64_t bytes = ScratchBytesFor(limits);
  const auto expanded_values = static_cast<double>(ExpandedValues(limits));
  const auto latent_values = static_cast<double>(limits.head_dim);
  ExpansionPlan best;
  double most_saved = 0;
  ExpansionPlan plan{.heads_in_pass = limits.heads};
  double pairs = 0;  // of a query and a key
  int64_t tiles = 0;
  while (plan.runs < runs.size()) {
    const TokenRun& run = runs[runs.size() - ++plan.runs];
    plan.tokens += run.tokens;
    plan.keys += run.keys;
    pairs += run.tokens * (run.keys - (run.tokens - 1) / 2.0);
    tiles += CeilDiv(run.tokens, PrefillTileTokens(static_cast<int>(limits.expanded_value_dim)));
    if (!FitPasses(limits, bytes, plan)) break;

    const double idleness =
        plan.keys <= kFewKeys
            ? 1
            : std::max(1.0, multiprocessors / static_cast<double>(tiles * plan.heads_in_pass));
    // The absorbed form projects each token, and the expanded form each key.
    const double projection = latent_values * expanded_values;
    const double absorbed =
        pairs * 2 * latent_values / kAbsorbedEfficiency + projection * plan.tokens;
    const double expanded =
        pairs * expanded_values * idleness / kExpandedEfficiency + projection * plan.keys;
    if (run.kind() == RunKind::kLong && absorbed - expanded > most_saved) {
      most_saved = absorbed - expanded;
      best = plan;
    }
  }
  return best;
}

}  // namespace chorus::cuda
