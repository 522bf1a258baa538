// Makes the operands of the two products that expand cached latents into keys and values.
#include "runtime/cuda/kernels/attention.cuh"
#include "runtime/cuda/kernels/chunk_grid.cuh"

namespace chorus::cuda {
namespace {

// A block takes one row.
template <typename T>
__global__ void GatherLatentsKernel(SeatState seats, std::span<const GatheredContext> contexts,
                                    Rows<const T> cache, CodedCache coded, int columns,
                                    Rows<T> latents, int32_t* row_numbers) {
  AwaitEarlierKernels();
  const int row = blockIdx.x;
  size_t low = 0;
  for (size_t high = contexts.size(); high - low > 1;) {
    const size_t middle = (low + high) / 2;
    if (contexts[middle].first_row <= row) {
      low = middle;
    } else {
      high = middle;
    }
  }
  const int at = FirstColumn<T>();
  if (at == 0) row_numbers[row] = row;
  if (at >= columns) return;
  const int64_t slot = seats.CacheSlot(contexts[low].seat, row - contexts[low].first_row);
  Chunk<T> values;
  if (coded.code() == CodeType::kNone) {
    values = Chunk<T>::Load(cache[slot] + at);
  } else {
#pragma unroll
    for (int i = 0; i < Chunk<T>::kSize; ++i) values.Set(i, coded.KeyAt(slot, 0, at + i));
  }
  values.Store(latents[row] + at);
}

// A block takes one row, which gives one dimension of one head's key.
template <typename T>
__global__ void KeyWeightKernel(Rows<const T> key_up, int latent_dim, int plain_dim, int columns,
                                Rows<T> weight) {
  AwaitEarlierKernels();
  const int key_dim = plain_dim + columns - latent_dim;
  const int head = blockIdx.x / key_dim;
  const int dim = blockIdx.x % key_dim;
  const int at = FirstColumn<T>();
  if (at >= columns) return;
  Chunk<T> values;
#pragma unroll
  for (int i = 0; i < Chunk<T>::kSize; ++i) {
    const int column = at + i;
    if (dim < plain_dim && column < latent_dim) {
      values.values[i] = key_up[head * latent_dim + column][dim];
    } else {
      values.Set(i, column - latent_dim == dim - plain_dim ? 1 : 0);
    }
  }
  values.Store(weight[blockIdx.x] + at);
}

}  // namespace

cudaError_t GatherLatents(Queue queue, const SeatState& seats,
                          std::span<const GatheredContext> contexts, const KvCacheView& cache,
                          const Tensor& latents, int32_t* row_numbers) {
  const Tensor slots{.data = cache.data, .dtype = cache.dtype, .columns = cache.head_dim};
  return WithHalfType(cache.dtype, [&]<typename T>(T) {
    return Launch(queue, ChunkGrid<T>(latents.rows, latents.columns), GatherLatentsKernel<T>, seats,
                  contexts, Rows<const T>(slots), CodedCache(cache), cache.head_dim,
                  Rows<T>(latents), row_numbers);
  });
}

cudaError_t MakeKeyWeight(Queue queue, const Matrix& key_up, const Tensor& weight) {
  return WithHalfType(weight.dtype, [&]<typename T>(T) {
    return Launch(queue, ChunkGrid<T>(weight.rows, weight.columns), KeyWeightKernel<T>,
                  Rows<const T>(ViewOf(key_up)), static_cast<int>(key_up.rows),
                  static_cast<int>(key_up.columns), static_cast<int>(weight.columns),
                  Rows<T>(weight));
  });
}

}  // namespace chorus::cuda
