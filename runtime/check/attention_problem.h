// Random sequences that attend step by step. The result is each one's [length, heads * value_dim].
#pragma once

#include <vector>

#include "runtime/check/chunking.h"
#include "runtime/check/problem.h"

namespace chorus::check {

struct AttentionShape {
  int heads;
  int heads_per_kv;
  int head_dim;
  int head_offset = 0;
  int window = 0;
  bool normed = false;
  bool rotated = false;
  float scale = 0.25F;
  int value_dim = head_dim;
  CacheKind kind = CacheKind::kKeysAndValues;
  int rope_offset = 0;
  int rope_dim = head_dim - rope_offset;
  bool rope_interleaved = false;
  float weight_shift = 0;   // of the norms
  bool weightless = false;  // likewise
  bool sinks = false;
  // One op fills the cache, and the result is that of a second one, which has only the queries.
  bool queries_only = false;

  int kv_heads() const { return static_cast<int>(CeilDiv(head_offset + heads, heads_per_kv)); }
  KvCacheView Cache(DType dtype) const {
    return {nullptr, dtype, kv_heads(), head_dim, value_dim, kind};
  }
  int qkv_columns() const {
    return heads * head_dim + kv_heads() * (head_dim + Cache({}).stored_value_dim());
  }
};

// The two forms of latent attention. A key ends with `rope_dim` rotated dimensions.
AttentionShape AbsorbedShape(int heads, int latent_dim, int rope_dim);
AttentionShape ExpandedShape(int heads, int unrotated_dim, int rope_dim, int value_dim);

class AttentionProblem final : public Problem {
 public:
  static constexpr float kEpsilon = 1e-3F;

  // A sequence's values don't depend on the sequences after it.
  AttentionProblem(const AttentionShape& sizes, std::vector<Chunking> chunkings, Formats formats);

  std::string Describe() const override;

  AttentionShape shape;
  DType cache_dtype;
  CodeType cache_code = CodeType::kNone;
  std::vector<Chunking> sequences;
  std::vector<Values> qkv;  // for each sequence
  Values query_norm;        // these four are empty if the shape has no use for them
  Values key_norm;
  Values rope_table;  // by position
  Values sinks;
  int block_size = 16;
  // The cache is then one of several, as in a model with windows: it has the second table, lies at
  // a stride, and the entries from before its window lead to memory that was never written.
  bool shares_memory = false;

 private:
  WorkLimits Limits() const override;
  absl::StatusOr<Values> Run(Workbench& bench) const override;
  StepPlan ForSecondTable(StepPlan plan, const Seating& seating) const;
  // With tensors for the largest step.
  absl::StatusOr<AttentionOp> NewOp(Workbench& bench, int64_t slots) const;
  // The op that follows `first` if the shape has queries_only.
  absl::StatusOr<AttentionOp> NewSecondOp(Workbench& bench, const AttentionOp& first) const;
  // The result has the plan's tokens in order.
  absl::StatusOr<Values> RunStep(Workbench& bench, const StepPlan& plan, const SeatState& seats,
                                 AttentionOp op, AttentionOp second) const;
};

}  // namespace chorus::check
