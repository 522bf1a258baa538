// The memory that blocks work in. They run one after another, so all of them use the same bytes.
#pragma once

#include <initializer_list>

#include "runtime/backend.h"

namespace chorus {

// Each block takes its tensors twice. Before Allocate they have no memory, and are only measured.
class Workspace {
 public:
  // `limits` has the needs of all but the blocks. Tensors get `rows` rows, for a step's tokens.
  Workspace(Backend& backend, const WorkLimits& limits, int64_t rows)
      : backend_(backend), limits_(limits), rows_(rows) {}

  int64_t tokens() const { return limits_.tokens; }

  void BeginBlock() { used_ = 0; }
  // Its rows are aligned, which lets a GPU use its fastest products.
  Tensor Take(int64_t rows, int64_t columns, DType dtype);
  Tensor Take(int64_t columns) { return Take(rows_, columns, backend_.activation_dtype()); }
  // For collectives on whole rows.
  Tensor TakeUnpadded(int64_t columns);
  template <typename T>
  std::span<T> TakeArray(size_t count) {
    T* data = reinterpret_cast<T*>(TakeBytes(count * sizeof(T)));
    return {data, data == nullptr ? 0 : count};
  }

  // What the back end must have room for.
  void ExpectProducts(std::initializer_list<const Matrix*> weights);
  // For a product with no gate, activation or bias, whose inputs are no wider than the others'.
  void ExpectFormat(const Matrix& weight);
  void ExpectAttention(int64_t heads, const KvCacheView& cache);
  void ExpectExpansion(int64_t key_dim, int64_t value_dim);
  void ExpectSparseAttention() { limits_.sparse_attention = true; }
  void ExpectRecurrence(const RecurrentShape& shape) { limits_.recurrence = shape; }
  void ExpectExperts(int64_t routes, std::initializer_list<const Matrix*> weights);

  absl::Status Allocate();
  void Free();

 private:
  std::byte* TakeBytes(size_t bytes);

  Backend& backend_;
  WorkLimits limits_;
  int64_t rows_;
  size_t used_ = 0;
  size_t most_used_ = 0;
  Buffer memory_;
};

}  // namespace chorus
