// Copies or sums the rows that a list names.
#include "runtime/cuda/kernels/chunk_grid.cuh"

namespace chorus::cuda {
namespace {

template <typename T>
__global__ void SumRowsKernel(Rows<const T> input, const int32_t* rows, int length, int columns,
                              Rows<T> output) {
  AwaitEarlierKernels();
  constexpr int kSize = Chunk<T>::kSize;
  const int at = FirstColumn<T>();
  if (at >= columns) return;
  const int32_t* list = rows + int64_t{blockIdx.x} * length;
  float sums[kSize] = {};
  for (int term = 0; term < length && list[term] != kNoRow; ++term) {
    const auto values = Chunk<T>::Load(input[list[term]] + at, columns - at);
#pragma unroll
    for (int i = 0; i < kSize; ++i) sums[i] += values[i];
  }
  Chunk<T> values;
#pragma unroll
  for (int i = 0; i < kSize; ++i) values.Set(i, sums[i]);
  values.Store(output[blockIdx.x] + at, columns - at);
}

}  // namespace

cudaError_t SumRows(Queue queue, const SumRowsOp& op) {
  if (op.output.rows == 0) return cudaSuccess;
  return WithType(op.output.dtype, [&]<typename T>(T) {
    return Launch(queue, ChunkGrid<T>(op.output.rows, op.output.columns), SumRowsKernel<T>,
                  Rows<const T>(op.input), op.rows.data(),
                  static_cast<int>(std::ssize(op.rows) / op.output.rows),
                  static_cast<int>(op.output.columns), Rows<T>(op.output));
  });
}

}  // namespace chorus::cuda
