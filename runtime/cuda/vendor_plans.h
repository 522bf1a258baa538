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
// they attend to that together, and then each to the rest of its context. Blocks that lie wholly
// before a window are left out.
struct Cascade {
  std::vector<PrefillRun> prefixes;
  std::vector<PrefillRun> rests;  // for all runs
  // A token's piece of a prefix has the token's own number. Sinks are added by the merge, so with
  // those, tokens that have no such piece are listed too.
  std::vector<PieceRange> merges;
};
Cascade FindCascade(const AttentionStep& step, const AttentionShape& shape);

// Renumbers the keys of a cascade as rows of one tensor, into which its contexts are to be
// gathered. A context may begin at any entry of the block tables, so its "seat" is that entry: read
// the tables as if each seat had one block.
struct GatheredCascade {
  std::vector<GatheredContext> contexts;
  int64_t keys = 0;
};
GatheredCascade GatherKeys(Cascade& cascade);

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
// The pieces of `count` tokens, and two log sums for each.
constexpr int64_t PieceBytes(int64_t count, int64_t heads, int64_t dim) {
  return RoundUp(count * heads * (dim * SizeOf(DType::kBF16) + 2 * sizeof(float)), 256);
}
// A widened key with its value, and its row's number.
constexpr int64_t WidenedKeyBytes(int64_t kv_heads, int64_t dim) {
  return 2 * kv_heads * dim * SizeOf(DType::kBF16) + sizeof(int32_t);
}
int64_t MostVendorPlanBytes(int64_t tokens, int64_t heads, int64_t multiprocessors);

}  // namespace chorus::cuda
