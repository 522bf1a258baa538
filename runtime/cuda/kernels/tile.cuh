// A tile of 16-bit values in shared memory, and the tensor cores' fragments of it.
#pragma once

#include "runtime/cuda/kernels/ptx.cuh"
#include "runtime/cuda/kernels/reduce.cuh"

namespace chorus::cuda {

inline constexpr int kChunkValues = 8;  // 16 bytes
inline constexpr int kFragment = 16;    // one load brings this many rows and columns

// A lane's four sums of a 16 x 8 product are two adjacent columns in two rows that lie 8 apart.
__device__ __forceinline__ int SumRow(int half) { return Lane() / 4 + 8 * half; }
__device__ __forceinline__ int SumColumn() { return 2 * (Lane() % 4); }

// Shared memory that its first use no longer needs.
template <typename Second, typename First>
__device__ __forceinline__ Second& Reuse(First& first) {
  static_assert(sizeof(Second) <= sizeof(First));
  return reinterpret_cast<Second&>(first);
}

template <typename T, int kRows, int kColumns>
struct alignas(128) Tile {
  static constexpr int kPitch = RoundUp(kColumns, 8 * kChunkValues);  // from row to row
  static_assert(kColumns % kFragment == 0 && kRows % kFragment == 0);

  // Chunks are permuted within their row, so that one chunk of 8 adjacent rows covers all banks.
  __device__ __forceinline__ T* At(int row, int chunk) {
    return &values[row * kPitch + (chunk ^ (row & 7)) * kChunkValues];
  }

  // Each loads the 16 x 16 values from `row` and `column` on. The right operands come as two of
  // 16 x 8, in to[0, 1] and to[2, 3].
  __device__ __forceinline__ void LoadLeft(uint32_t (&to)[4], int row, int column) {
    LoadMatrices(to, InFragment(row, column, Lane() % 16, Lane() / 16));
  }
  // The sum runs along a row, as for weights and keys.
  __device__ __forceinline__ void LoadRight(uint32_t (&to)[4], int row, int column) {
    const int matrix = Lane() / 8;
    LoadMatrices(to, InFragment(row, column, matrix / 2 * 8 + Lane() % 8, matrix % 2));
  }
  // The sum runs down a column, as for values.
  __device__ __forceinline__ void LoadRightTransposed(uint32_t (&to)[4], int row, int column) {
    LoadMatricesTransposed(to, InFragment(row, column, Lane() % 16, Lane() / 16));
  }

  // The permutation repeats every 8 rows and 64 columns. Spelling that out lets unrolled loads
  // share four address registers.
  __device__ __forceinline__ T* InFragment(int row, int column, int lane_row, int lane_chunk) {
    return At(lane_row, (column & 63) / kChunkValues | lane_chunk) + row * kPitch + (column & ~63);
  }

  T values[kRows * kPitch];
};

}  // namespace chorus::cuda
