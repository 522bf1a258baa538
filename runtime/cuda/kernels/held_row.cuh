// A token's row that a block keeps in registers, so that it is read once and all at a time.
#pragma once

#include "runtime/cuda/kernels/fp8_inputs.cuh"

namespace chorus::cuda {

// Whether a block can hold a row with `held` chunks to a thread.
inline bool CanHold(const Tensor& rows, int held) {
  const int64_t bytes = rows.columns * SizeOf(rows.dtype);
  return HasAlignedRows(rows) && bytes % kRowAlignment == 0 &&
         bytes <= kRowAlignment * held * kMaxBlockThreads;
}

// A block for each row.
inline Grid HoldingGrid(const Tensor& rows, int held) {
  const int64_t bytes = rows.columns * SizeOf(rows.dtype);
  return {rows.rows, ThreadsFor(CeilDiv(bytes, kRowAlignment * held)), kQuantizeRowSharedBytes};
}

// A thread has every blockDim.x-th chunk. T has 16 bits.
template <typename T, int kHeld>
class HeldRow {
 public:
  using Floats = Chunk<float, Chunk<T>::kSize>;

  // A null row holds zeros.
  __device__ __forceinline__ HeldRow(const T* row, int columns) : columns_(columns) {
    ForEach([&](int i, int at) {
      if (row != nullptr) chunks_[i] = *reinterpret_cast<const uint4*>(row + at);
    });
  }

  __device__ __forceinline__ Floats operator[](int i) const { return WidenWords<T>(chunks_[i]); }
  __device__ __forceinline__ void Set(int i, const Floats& values) {
    const auto pair = [&](int at) { return PackPair<T>(values[at], values[at + 1]); };
    chunks_[i] = {pair(0), pair(2), pair(4), pair(6)};
  }

  // Calls visit(index, first column) for each of this thread's chunks.
  template <typename Visit>
  __device__ __forceinline__ void ForEach(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int at = (i * blockDim.x + threadIdx.x) * Chunk<T>::kSize;
      if (at < columns_) visit(i, at);
    }
  }

  __device__ __forceinline__ void Store(T* row) const {
    ForEach([&](int i, int at) { *reinterpret_cast<uint4*>(row + at) = chunks_[i]; });
  }

  // As QuantizeRow, into the block's row of `copy`. The whole block calls it.
  __device__ __forceinline__ void CopyToFp8(Fp8Rows copy) const {
    uint32_t largest = 0;
    ForEach([&](int i, int) { largest = max(largest, LargestMagnitudeBits<T>(chunks_[i])); });
    const float scale = Fp8ScaleOfRow(largest);
    if (threadIdx.x == 0) copy.scales[blockIdx.x] = scale;
    const float reciprocal = 1 / scale;
    uint8_t* codes = copy.codes + int64_t{blockIdx.x} * columns_;
    ForEach([&](int i, int at) {
      *reinterpret_cast<uint2*>(codes + at) = ToFp8Codes((*this)[i], reciprocal);
    });
  }

 private:
  int columns_;
  uint4 chunks_[kHeld] = {};
};

}  // namespace chorus::cuda
