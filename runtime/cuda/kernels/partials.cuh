// The partial results of a context that several attention tasks have shared, and their merge.
#pragma once

#include "runtime/cuda/kernels/online_softmax.cuh"

namespace chorus::cuda {

template <typename T>
__device__ __forceinline__ float* PartialOf(const Attention<T>& op, float* partials, int64_t index,
                                            int head) {
  return partials + (index * op.heads + head) * PartialFloats(op.value_dim);
}

// A thread merges this many adjacent dimensions of one head.
inline constexpr int kMergedDims = 4;

// Merges from left to right, and writes the op's output. Other blocks of the same launch may have
// written the partial results, so the loads pass by this multiprocessor's own cache.
template <typename T>
__device__ __forceinline__ void MergePartials(const Attention<T>& op, MergeTask task,
                                              float* partials, int head, int first_dim) {
  const int position = op.tokens[task.token].position;
  const int pieces = task.cut.PiecesIn(SpansUpTo(position));
  Softmax merged;
  float sums[kMergedDims] = {};
#pragma unroll 8
  for (int piece = task.cut.PieceOf(op.FirstVisible(position) / kSpan); piece < pieces; ++piece) {
    const float* partial = PartialOf(op, partials, task.first_partial + piece, head);
    const auto pair_at = [&](int at) {
      return __ldcg(reinterpret_cast<const float2*>(partial + at));
    };
    const float2 softmax = pair_at(op.value_dim);
    const SpanMerge merge(merged, {softmax.x, softmax.y});
#pragma unroll
    for (int i = 0; i < kMergedDims; i += 2) {
      const float2 values = pair_at(first_dim + i);
      sums[i] = merge(sums[i], values.x);
      sums[i + 1] = merge(sums[i + 1], values.y);
    }
  }
  const float scale = 1 / FinalTotal(op, head, merged);
  Chunk<T, kMergedDims> result;
#pragma unroll
  for (int i = 0; i < kMergedDims; ++i) result.Set(i, sums[i] * scale);
  result.Store(op.output[task.token] + head * op.value_dim + first_dim);
}

// Counts a finished piece, and says whether it was the last of `pieces`, after which the count is
// zero again. No block waits for another. The whole block calls it.
__device__ __forceinline__ bool FinishesLastPiece(int32_t* finished, int pieces) {
  __threadfence();  // every thread's partial results come before the count
  __syncthreads();
  const bool last = threadIdx.x == 0 && atomicAdd(finished, 1) == pieces - 1;
  if (last) *finished = 0;
  __threadfence();
  return __syncthreads_or(last ? 1 : 0) != 0;
}

// Adjacent query heads.
struct HeadGroup {
  int first;
  int count;
};

template <typename T>
__device__ __forceinline__ HeadGroup GroupOfKeyHead(const Attention<T>& op, int kv_head) {
  const int first = max(kv_head * op.heads_per_kv - op.head_offset, 0);
  return {first, min((kv_head + 1) * op.heads_per_kv - op.head_offset, op.heads) - first};
}

// The whole block calls it, once it has done a task of one token for `heads`. If the step has
// `finished_pieces`, and that was the token's last piece, it merges them all.
template <int kValueDim, typename T>
__device__ __forceinline__ void MergeIfLast(const Attention<T>& op, AttentionTask task,
                                            HeadGroup heads, float* partials,
                                            const MergeTask* merges, int32_t* finished_pieces) {
  if (finished_pieces == nullptr || task.partial == kNoPartial || heads.count <= 0) return;
  const MergeTask* found = merges;
  while (found->token != task.first_token) ++found;
  const MergeTask merge = *found;
  int32_t* finished = finished_pieces + task.first_token * op.heads + heads.first;
  if (!FinishesLastPiece(finished, /*pieces=*/task.partial_stride)) return;
  constexpr int kHeadThreads = kValueDim / kMergedDims;
  for (int item = threadIdx.x; item < heads.count * kHeadThreads; item += blockDim.x) {
    MergePartials(op, merge, partials, heads.first + item / kHeadThreads,
                  item % kHeadThreads * kMergedDims);
  }
}

}  // namespace chorus::cuda
