// Plans the work lists of FlashInfer's kernels. FlashInfer's own planners copy their lists to the
// device by themselves, to places that change from step to step. Ours go with the rest of the step.
#pragma once

#include "runtime/cuda/attention_step.h"
#include "runtime/cuda/op_shapes.h"
#include "runtime/cuda/vendor/work_lists.h"

namespace chorus::cuda {

// Adjacent tokens that attend to adjacent keys.
struct PrefillRun {
  int32_t first_token;
  int32_t tokens;
  int32_t first_key;  // as in PrefillLists
  int32_t keys;
};

struct PrefillPlan {
  PrefillLists lists;
  // The kernel never splits a context, so a few tiles with a long one leave most of the GPU idle.
  bool is_lopsided = false;
};

// `shape` gives the heads, their size and the window.
PrefillPlan PlanPrefill(std::span<const PrefillRun> runs, const AttentionShape& shape, bool causal,
                        int multiprocessors, Packer& packer);

// A step's long runs. Where neighbours share a prefix and their tokens fill fewer tiles together,
// they attend to that together, and then each to the rest of its context.
struct Cascade {
  std::vector<PrefillRun> prefixes;
  std::vector<PrefillRun> rests;   // for all runs
  std::vector<PieceRange> merges;  // a token's piece of a prefix has the token's own number
};
Cascade FindCascade(const AttentionStep& step, const AttentionShape& shape);

template <typename Lists>
struct SplitPlan {
  Lists lists;
  MergeList merges;
};

// For the step's single runs.
SplitPlan<DecodeLists> PlanPagedDecode(const AttentionStep& step, const AttentionShape& shape,
                                       int multiprocessors, Packer& packer);
// For all its tokens, each as if it were decoding.
SplitPlan<LatentLists> PlanLatentDecode(const AttentionStep& step, const AttentionShape& shape,
                                        int multiprocessors, Packer& packer);

// The most pieces that any of these plans has, and the most that one shape's plans pack.
constexpr int64_t MostPieces(int64_t tokens, int64_t multiprocessors, bool latents) {
  return 2 * multiprocessors + (latents ? 0 : tokens);
}
int64_t MostVendorPlanBytes(int64_t tokens, int64_t heads, int64_t multiprocessors);

}  // namespace chorus::cuda
