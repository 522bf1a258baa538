// Makes 16-bit keys and values for prefill: gathers contexts from the cache, and for latents makes
// the weight that expands them.
#include "runtime/cuda/kernels/attention.cuh"
#include "runtime/cuda/kernels/chunk_grid.cuh"
#include "runtime/cuda/kernels/codes.cuh"

namespace chorus::cuda {
namespace {

// The chunk from `at` on of a slot's keys and values, or of its latent.
template <typename T>
__device__ __forceinline__ uint4 WidenedChunk(const KvCacheView& cache, const CodedCache& coded,
                                              int64_t slot, int at) {
  if (cache.kind == CacheKind::kLatents) {
    Chunk<T> values;
    // The rotated end, which has its own scale, may begin inside the chunk.
#pragma unroll
    for (int i = 0; i < Chunk<T>::kSize; ++i) values.Set(i, coded.KeyAt(slot, 0, at + i));
    return WordsOf(values);
  }
  const int keys = cache.heads * cache.head_dim;
  const float scale =
      at < keys ? coded.Scales(slot, at / cache.head_dim)[CodedCache::kKeyScale]
                : coded.Scales(slot, (at - keys) / cache.value_dim)[CodedCache::kValueScale];
  return WidenCacheCodes<T>(coded.code(), *reinterpret_cast<const uint2*>(coded.Key(slot, 0) + at),
                            scale);
}

// A block takes one row.
template <typename T>
__global__ void __launch_bounds__(kPieceThreads)
    GatherSlotsKernel(SeatState seats, std::span<const GatheredContext> contexts, KvCacheView cache,
                      CodedCache coded, int columns, Rows<T> slots, int32_t* row_numbers) {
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
  if (threadIdx.x == 0) row_numbers[row] = row;
  const int64_t slot = seats.CacheSlot(contexts[low].seat, row - contexts[low].first_row);
  const T* plain = reinterpret_cast<const T*>(cache.data) + slot * SlotStep(cache, sizeof(T));
#pragma unroll 2
  for (int at = threadIdx.x * Chunk<T>::kSize; at < columns; at += blockDim.x * Chunk<T>::kSize) {
    *reinterpret_cast<uint4*>(slots[row] + at) = coded.code() == CodeType::kNone
                                                     ? *reinterpret_cast<const uint4*>(plain + at)
                                                     : WidenedChunk<T>(cache, coded, slot, at);
  }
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

cudaError_t GatherSlots(Queue queue, const SeatState& seats,
                        std::span<const GatheredContext> contexts, const KvCacheView& cache,
                        const Tensor& slots, int32_t* row_numbers) {
  return WithHalfType(cache.dtype, [&]<typename T>(T) {
    const Grid grid{slots.rows, ThreadsFor(slots.columns / Chunk<T>::kSize / 4, kPieceThreads)};
    return Launch(queue, grid, GatherSlotsKernel<T>, seats, contexts, cache, CodedCache(cache),
                  static_cast<int>(slots.columns), Rows<T>(slots), row_numbers);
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
