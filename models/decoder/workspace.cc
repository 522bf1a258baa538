#include "models/decoder/workspace.h"

#include <algorithm>

#include "util/status.h"

namespace chorus {
namespace {

constexpr int64_t kTensorAlignment = 256;
constexpr int64_t kRowAlignment = 128;

void Raise(int64_t& limit, int64_t needed) { limit = std::max(limit, needed); }

}  // namespace

std::byte* Workspace::TakeBytes(size_t bytes) {
  std::byte* data = memory_.data() == nullptr ? nullptr : memory_.data() + used_;
  used_ += RoundUp(bytes, kTensorAlignment);
  most_used_ = std::max(most_used_, used_);
  return data;
}

Tensor Workspace::Take(int64_t rows, int64_t columns, DType dtype) {
  Tensor tensor{nullptr, dtype, rows, columns, RoundUp(columns, kRowAlignment / SizeOf(dtype))};
  tensor.data = TakeBytes(rows * tensor.stride * SizeOf(dtype));
  return tensor;
}

Tensor Workspace::TakeUnpadded(int64_t columns) {
  Tensor tensor = Take(columns);
  tensor.stride = columns;
  return tensor;
}

void Workspace::ExpectProducts(std::initializer_list<const Matrix*> weights) {
  for (const Matrix* weight : weights) {
    Raise(limits_.linear_inputs, weight->columns);
    Raise(limits_.linear_outputs, weight->rows);
    ExpectFormat(*weight);
  }
}

void Workspace::ExpectFormat(const Matrix& weight) {
  if (weight.format.is_quantized()) Raise(limits_.quantized_values, weight.rows * weight.columns);
  limits_.quantized_inputs |= weight.format.quantized_inputs;
}

void Workspace::ExpectAttention(int64_t heads, const KvCacheView& cache) {
  Raise(limits_.heads, heads);
  Raise(limits_.kv_heads, cache.heads);
  Raise(limits_.head_dim, cache.head_dim);
  limits_.quantized_keys |= cache.code != CodeType::kNone && cache.kind != CacheKind::kLatents;
}

void Workspace::ExpectExpansion(int64_t key_dim, int64_t value_dim) {
  Raise(limits_.expanded_key_dim, key_dim);
  Raise(limits_.expanded_value_dim, value_dim);
}

void Workspace::ExpectExperts(int64_t routes, std::initializer_list<const Matrix*> weights) {
  Raise(limits_.routes, routes);
  for (const Matrix* weight : weights) {
    Raise(limits_.expert_inputs, weight->columns);
    Raise(limits_.expert_outputs, weight->rows);
    limits_.quantized_inputs |= weight->format.quantized_inputs;
  }
}

absl::Status Workspace::Allocate() {
  RETURN_IF_ERROR(backend_.Reserve(limits_));
  ASSIGN_OR_RETURN(memory_, backend_.Allocate(most_used_));
  return absl::OkStatus();
}

void Workspace::Free() {
  // The back end trades its scratch memory for the least there can be. If even that is lacking, the
  // next Allocate starts afresh, and an error of the device itself shows in the next wait.
  backend_.Reserve({.tokens = 1}).IgnoreError();
  memory_ = {};
}

}  // namespace chorus
