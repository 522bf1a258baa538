// The kernel that makes random weights and operands.
#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/launch.cuh"

namespace chorus::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kValuesPerThread = 16;

template <typename T>
__global__ void __launch_bounds__(kThreads)
    FillRandomKernel(RandomField field, int64_t count, int64_t columns, Rows<T> output) {
  AwaitEarlierKernels();
  const int64_t first = int64_t{blockIdx.x} * kThreads * kValuesPerThread + threadIdx.x;
  for (int i = 0; i < kValuesPerThread; ++i) {
    const int64_t index = first + i * kThreads;
    if (index >= count) return;
    const int64_t row = index / columns;
    const int64_t column = index - row * columns;
    output[row][column] = Narrow<T>(field.At(row, column));
  }
}

}  // namespace

cudaError_t FillRandom(Queue queue, const RandomField& field, const Tensor& tensor) {
  const int64_t count = tensor.rows * tensor.columns;
  return WithType(tensor.dtype, [&]<typename T>(T) {
    return Launch(queue, {CeilDiv(count, kThreads * kValuesPerThread), kThreads},
                  FillRandomKernel<T>, field, count, tensor.columns, Rows<T>(tensor));
  });
}

}  // namespace chorus::cuda
