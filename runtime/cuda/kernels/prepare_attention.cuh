// What the two kernels for QK-norm, rope and the write to the cache share.
#pragma once

#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/kernels/weight_shift.h"

namespace chorus::cuda {

template <typename T>
struct HeadNorm {
  explicit HeadNorm(const NormWeights& norm)
      : weight(norm.weight.row<const T>(0)),
        bias(norm.bias.row<const T>(0)),
        normalizes(norm.normalizes()),
        centered(norm.centered),
        epsilon(norm.epsilon),
        weight_shift(WeightShift(norm)) {}

  const T* weight;  // may be null
  const T* bias;
  bool normalizes;
  bool centered;
  float epsilon;
  float weight_shift;
};

struct Rotation {
  explicit Rotation(const AttentionOp& op)
      : table(op.rope_table),
        first(op.rope_offset),
        pairs(op.rope_table ? static_cast<int>(op.rope_table.columns) / 2 : 0),
        interleaved(op.rope_interleaved) {}

  Rows<const float> table;
  int first;  // dimension
  int pairs;
  bool interleaved;
};

// The two kernels round differently, so the choice must not depend on the batch or the layout. It
// follows from a model's config, as its norms and rope tables are always aligned.
bool HasUsualHeads(const AttentionOp& op);
cudaError_t PrepareUsualAttention(Queue queue, const Batch& batch, const AttentionOp& op);

}  // namespace chorus::cuda
