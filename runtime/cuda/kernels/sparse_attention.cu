// Attention to a list of entries. A block takes some heads of one token through the whole list, so
// its sums follow the list's order alone.
#include <numbers>

#include "runtime/cuda/kernels/online_softmax.cuh"
#include "runtime/cuda/kernels/sparse_kernels.h"

namespace chorus::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / kWarpLanes;
constexpr int kTileKeys = 32;  // changing it changes the bytes
constexpr int kValueDim = 512;
constexpr int kWarpValues = kValueDim / kWarps;

template <typename T>
struct ListAttention {
  ListAttention(const Batch& batch, const SparseAttentionOp& op)
      : op(op),
        keys(batch, op),
        tokens(batch.tokens.data()),
        queries(op.queries),
        output(op.output),
        sinks(op.sinks.row<const float>(0)),
        dim(op.format().dim),
        value_dim(op.value_dim()) {}

  __device__ bool is_coded() const { return keys.format().cache().code != CodeType::kNone; }
  __device__ float ValueOf(std::byte* entry, int i) const {
    return Widen(is_coded() ? Narrow<T>(keys.format().CodedValue(entry, i))
                            : reinterpret_cast<const T*>(entry)[i]);
  }

  SparseAttentionOp op;
  SparseKeys keys;
  const PlannedToken* tokens;
  Rows<const T> queries;
  Rows<T> output;
  const float* sinks;
  int dim;
  int value_dim;
};

template <typename T, int kDim>
struct ListTiles {
  Tile<T, kFragment, kDim> queries;
  Tile<T, kTileKeys, kDim> keys[2];
  float partial_scores[kWarps][kTileKeys / 2][kWarpLanes];
};

// Starts to fill a row of a tile, together with the `kSharers` - 1 adjacent threads. What lies past
// the first `dim` values becomes zeros.
template <int kSharers, typename T, int kRows, int kDim>
__device__ __forceinline__ void FetchRow(Tile<T, kRows, kDim>& tile, const T* from, int dim) {
#pragma unroll 2
  for (int chunk = threadIdx.x % kSharers; chunk < kDim / kChunkValues; chunk += kSharers) {
    const bool exists = chunk * kChunkValues < dim;
    CopyAsync(tile.At(threadIdx.x / kSharers, chunk), exists ? from + chunk * kChunkValues : from,
              exists ? 16 : 0);
  }
}

// Keys past the last one become zeros, so that their weights of zero add nothing.
template <typename T, int kDim>
__device__ __forceinline__ void FetchKeys(const ListAttention<T>& work, const PlannedToken& token,
                                          int first, int count, Tile<T, kTileKeys, kDim>& tile) {
  constexpr int kSharers = kThreads / kTileKeys;
  const int row = threadIdx.x / kSharers;
  std::byte* entry = work.keys.At(token, blockIdx.x, min(first + row, count - 1));
  const int dim = first + row < count ? work.dim : 0;
  if (!work.is_coded()) return FetchRow<kSharers>(tile, reinterpret_cast<const T*>(entry), dim);

  const EntryTable& format = work.keys.format();
  for (int chunk = threadIdx.x % kSharers; chunk < kDim / kChunkValues; chunk += kSharers) {
    const int at = chunk * kChunkValues;
    Chunk<float, kChunkValues> values{};
    if (at < dim) {
      const uint64_t codes = *reinterpret_cast<const uint64_t*>(entry + at);
      const float scale = format.Scales(entry)[at < format.cache().rotated_from ? 0 : 1];
#pragma unroll
      for (int i = 0; i < kChunkValues; ++i)
        values.values[i] = CacheValue(format.cache().code, codes >> 8 * i & 0xFF, scale);
    }
    Chunk<T>::At(tile.At(row, chunk)) = Narrow<T>(values);
  }
}

// The warps share out the dimensions: first those of the scores, and then those of the values.
template <typename T, int kDim>
__global__ void __launch_bounds__(kThreads) SparseAttentionKernel(ListAttention<T> work) {
  AwaitEarlierKernels();
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  auto& shared = SharedMemory<ListTiles<T, kDim>>();
  const PlannedToken token = work.tokens[blockIdx.x];
  const int count = work.op.KeysAt(token.position);
  const int first_head = blockIdx.y * kFragment;
  const int heads = work.op.heads;

  constexpr int kQuerySharers = kThreads / kFragment;
  const int fetched_head = first_head + threadIdx.x / kQuerySharers;
  FetchRow<kQuerySharers>(shared.queries,
                          work.queries[blockIdx.x] + min(fetched_head, heads - 1) * work.dim,
                          fetched_head < heads ? work.dim : 0);
  FetchKeys(work, token, 0, count, shared.keys[0]);
  CommitCopies();

  WeightedValues<kWarpValues> result;
  if (work.sinks != nullptr) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      result.softmax[half] = {work.sinks[min(first_head + SumRow(half), heads - 1)] * kLog2E,
                              SumColumn() == 0 ? 1.0F : 0.0F};
    }
  }
  const Visible visible[2] = {{0, count - 1}, {0, count - 1}};
  for (int first = 0, stage = 0; first < count; first += kTileKeys, stage ^= 1) {
    WaitForCopies<0>();
    __syncthreads();
    if (first + kTileKeys < count)
      FetchKeys(work, token, first + kTileKeys, count, shared.keys[stage ^ 1]);
    CommitCopies();

    float scores[kTileKeys / 8][4] = {};
    ScoreTile<kWarps>(shared.queries, 0, shared.keys[stage], scores);
#pragma unroll
    for (int i = 0; i < kTileKeys / 2; ++i)
      shared.partial_scores[Warp()][i][Lane()] = scores[i / 4][i % 4];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kTileKeys / 2; ++i) {
      float& score = scores[i / 4][i % 4] = 0;
#pragma unroll
      for (const auto& of_warp : shared.partial_scores) score += of_warp[i][Lane()];
    }
    AddValues(scores, shared.keys[stage], Warp() * kWarpValues, work.op.scale * kLog2E, first,
              visible, result);
  }

  result.EndSpan();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int head = first_head + SumRow(half);
    if (head >= heads) continue;
    T* output = work.output[blockIdx.x] + head * work.value_dim;
    const float scale = 1 / result.softmax[half].total;
#pragma unroll
    for (int piece = 0; piece < kWarpValues / 8; ++piece) {
      const int at = Warp() * kWarpValues + 8 * piece + SumColumn();
      StorePair(output + at, result.sums[piece][2 * half] * scale,
                result.sums[piece][2 * half + 1] * scale, work.value_dim - at);
    }
  }
}

struct PlainMemory {
  float query[kMaxHeadDim];
  float sums[kMaxHeadDim];  // each belongs to one thread
  float weights[kThreads];
  std::byte* entries[kThreads];
  float warp_values[kMaxBlockWarps];
};

// Without tensor cores, for any dtype and head size. A block takes one head.
template <typename T>
__global__ void __launch_bounds__(kThreads, 8) PlainSparseAttentionKernel(ListAttention<T> work) {
  AwaitEarlierKernels();
  auto& shared = SharedMemory<PlainMemory>();
  const PlannedToken token = work.tokens[blockIdx.x];
  const int count = work.op.KeysAt(token.position);
  const int head = blockIdx.y;
  for (int i = threadIdx.x; i < work.dim; i += kThreads) {
    shared.query[i] = Widen(work.queries[blockIdx.x][head * work.dim + i]);
    shared.sums[i] = 0;
  }
  __syncthreads();

  float maximum = work.sinks != nullptr ? work.sinks[head] : kNoScore;
  float total = work.sinks != nullptr ? 1 : 0;
  for (int first = 0; first < count; first += kThreads) {
    const int keys = min(count - first, kThreads);
    float score = -INFINITY;
    std::byte* entry = nullptr;
    if (static_cast<int>(threadIdx.x) < keys) {
      entry = work.keys.At(token, blockIdx.x, first + threadIdx.x);
      score = 0;
      for (int i = 0; i < work.dim; ++i)
        score = fmaf(shared.query[i], work.ValueOf(entry, i), score);
      score *= work.op.scale;
    }
    const float raised = fmaxf(maximum, ReduceBlock(score, Maximum(), shared.warp_values));
    const float fade = expf(maximum - raised);
    maximum = raised;
    shared.weights[threadIdx.x] = expf(score - maximum);
    shared.entries[threadIdx.x] = entry;
    total = fmaf(total, fade, ReduceBlock(shared.weights[threadIdx.x], Sum(), shared.warp_values));
    for (int i = threadIdx.x; i < work.value_dim; i += kThreads) {
      float sum = shared.sums[i] * fade;
      for (int key = 0; key < keys; ++key)
        sum = fmaf(shared.weights[key], work.ValueOf(shared.entries[key], i), sum);
      shared.sums[i] = sum;
    }
  }
  for (int i = threadIdx.x; i < work.value_dim; i += kThreads)
    work.output[blockIdx.x][head * work.value_dim + i] = Narrow<T>(shared.sums[i] / total);
}

template <typename T, int kDim>
cudaError_t LaunchTiles(Queue queue, const ListAttention<T>& work) {
  return Launch(queue,
                {work.op.queries.rows, kThreads, sizeof(ListTiles<T, kDim>),
                 CeilDiv(work.op.heads, kFragment)},
                SparseAttentionKernel<T, kDim>, work);
}

}  // namespace

cudaError_t SparseAttention(Queue queue, const Batch& batch, const SparseAttentionOp& op,
                            bool plain) {
  return WithType(op.format().dtype, [&]<typename T>(T) {
    const ListAttention<T> work(batch, op);
    if constexpr (sizeof(T) == 2) {
      if (!plain && work.dim % kChunkValues == 0 && work.value_dim <= kValueDim &&
          HasAlignedRows(op.queries)) {
        return work.dim <= kValueDim ? LaunchTiles<T, kValueDim>(queue, work)
                                     : LaunchTiles<T, kMaxHeadDim>(queue, work);
      }
    }
    return Launch(queue, {op.queries.rows, kThreads, sizeof(PlainMemory), op.heads},
                  PlainSparseAttentionKernel<T>, work);
  });
}

}  // namespace chorus::cuda
