// The indexer: one kernel scores the entries that each token can see, and another lists the best.
#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/sparse_kernels.h"
#include "runtime/cuda/kernels/tile.cuh"

namespace chorus::cuda {
namespace {

constexpr int kScoreThreads = 128;
constexpr int kTileKeys = kScoreThreads / kWarpLanes * kFragment;  // a fragment for each warp
constexpr int kTileDim = 128;
constexpr int kBlocksPerMultiprocessor = 8;

// Some tokens of the op. A row of the grid takes one, and its blocks take tiles of keys in turn.
template <typename T>
struct ScoreWork {
  const PlannedToken* tokens;
  Rows<const T> queries;
  Rows<const float> head_weights;
  Rows<float> scores;
  EntryTable keys;
  int heads;
  int count;

  // A token that will list all that it sees needs no scores.
  __device__ int KeysToScore(const PlannedToken& token) const {
    const int visible = keys.cache().EntriesAt(token.position);
    return visible > count ? visible : 0;
  }
};

template <typename T>
struct ScoreTiles {
  Tile<T, kMostIndexHeads, kTileDim> queries;
  Tile<T, kTileKeys, kTileDim> keys[2];
  float head_weights[kMostIndexHeads];
};

// Starts to fill a tile. Rows from `rows` on, and dimensions from `dim` on, become zeros.
template <typename T, int kRows, typename Find>
__device__ __forceinline__ void FetchRows(Tile<T, kRows, kTileDim>& tile, int rows, int dim,
                                          Find find) {
  constexpr int kThreadsPerRow = kScoreThreads / kRows;
  const int row = threadIdx.x / kThreadsPerRow;
  const T* from = find(min(row, rows - 1));
#pragma unroll
  for (int chunk = threadIdx.x % kThreadsPerRow; chunk < kTileDim / kChunkValues;
       chunk += kThreadsPerRow) {
    const bool exists = row < rows && chunk * kChunkValues < dim;
    CopyAsync(tile.At(row, chunk), exists ? from + chunk * kChunkValues : from, exists ? 16 : 0);
  }
}

template <typename T>
__global__ void __launch_bounds__(kScoreThreads) ScoreEntriesKernel(ScoreWork<T> op) {
  AwaitEarlierKernels();
  auto& shared = SharedMemory<ScoreTiles<T>>();
  const PlannedToken token = op.tokens[blockIdx.x];
  const int keys = op.KeysToScore(token);
  const int dim = op.keys.cache().dim;
  const int stride = gridDim.y * kTileKeys;
  int first = blockIdx.y * kTileKeys;
  if (first >= keys) return;

  const auto fetch_keys = [&](int from, int stage) {
    if (from < keys) {
      FetchRows(shared.keys[stage], keys - from, dim, [&](int key) {
        return reinterpret_cast<const T*>(op.keys.At(token.seat, from + key));
      });
    }
    CommitCopies();
  };
  FetchRows(shared.queries, op.heads, dim,
            [&](int head) { return op.queries[blockIdx.x] + head * dim; });
  if (const int head = threadIdx.x; head < kMostIndexHeads)
    shared.head_weights[head] = head < op.heads ? op.head_weights[blockIdx.x][head] : 0.0F;
  fetch_keys(first, 0);

  for (int stage = 0; first < keys; first += stride, stage ^= 1) {
    WaitForCopies<0>();
    __syncthreads();
    fetch_keys(first + stride, stage ^ 1);
    uint32_t left[kTileDim / kFragment][4];
#pragma unroll
    for (int i = 0; i < kTileDim / kFragment; ++i)
      shared.keys[stage].LoadLeft(left[i], Warp() * kFragment, i * kFragment);

    float sums[2] = {};  // of two keys, over this lane's heads
    for (int head = 0; head < op.heads; head += kFragment) {
      float products[2][4] = {};
#pragma unroll
      for (int i = 0; i < kTileDim / kFragment; ++i) {
        uint32_t right[4];
        shared.queries.LoadRight(right, head, i * kFragment);
        MultiplyAccumulate<T>(products[0], left[i], right[0], right[1]);
        MultiplyAccumulate<T>(products[1], left[i], right[2], right[3]);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float weight = shared.head_weights[head + i / 4 * 8 + SumColumn() + i % 2];
        sums[i / 2 % 2] = fmaf(fmaxf(products[i / 4][i % 4], 0.0F), weight, sums[i / 2 % 2]);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float score = ReduceLanes<4>(sums[half], Sum());
      const int key = first + Warp() * kFragment + SumRow(half);
      if (SumColumn() == 0 && key < keys) op.scores[blockIdx.x][key] = score;
    }
  }
}

// Without tensor cores, for any dtype and head size. A thread takes a key.
template <typename T>
__global__ void __launch_bounds__(kTileKeys) PlainScoreEntriesKernel(ScoreWork<T> op) {
  AwaitEarlierKernels();
  const PlannedToken token = op.tokens[blockIdx.x];
  const int keys = op.KeysToScore(token);
  const int dim = op.keys.cache().dim;
  for (int key = blockIdx.y * kTileKeys + threadIdx.x; key < keys; key += gridDim.y * kTileKeys) {
    const T* values = reinterpret_cast<const T*>(op.keys.At(token.seat, key));
    float score = 0;
    for (int head = 0; head < op.heads; ++head) {
      const T* query = op.queries[blockIdx.x] + head * dim;
      float product = 0;
      for (int i = 0; i < dim; ++i) product = fmaf(Widen(query[i]), Widen(values[i]), product);
      score = fmaf(fmaxf(product, 0.0F), op.head_weights[blockIdx.x][head], score);
    }
    op.scores[blockIdx.x][key] = score;
  }
}

constexpr int kListThreads = 256;  // one for each value of a byte

struct ListMemory {
  int counts[kListThreads];
  int warp_values[kMaxBlockWarps];
  uint32_t cut;
  int ties;
};

// The sum over the threads before this one. The whole block calls it, and it is also a barrier.
__device__ __forceinline__ int SumBeforeThread(int value, ListMemory& shared) {
  const int up_to_lane = SumUpToLane(value);
  if (Lane() == kWarpLanes - 1) shared.warp_values[Warp()] = up_to_lane;
  __syncthreads();
  int before = up_to_lane - value;
  for (int warp = 0; warp < Warp(); ++warp) before += shared.warp_values[warp];
  __syncthreads();
  return before;
}

// A block takes a token. All sums are integers, so the order in which threads arrive changes
// nothing.
__global__ void __launch_bounds__(kListThreads)
    ListBestEntriesKernel(const PlannedToken* tokens, int rate, int count,
                          Rows<const float> all_scores, Rows<int32_t> lists) {
  AwaitEarlierKernels();
  auto& shared = SharedMemory<ListMemory>();
  const int entries = (tokens[blockIdx.x].position + 1) / rate;
  const float* scores = all_scores[blockIdx.x];
  int32_t* chosen = lists[blockIdx.x];
  if (entries <= count) {
    for (int entry = threadIdx.x; entry < entries; entry += kListThreads) chosen[entry] = entry;
    return;
  }

  // Each pass settles one byte of the rank of the last score that is chosen.
  uint32_t cut = 0;
  int ties = count;  // how many are still to be chosen among those that begin like `cut`
  for (int shift = 24; shift >= 0; shift -= 8) {
    shared.counts[threadIdx.x] = 0;
    __syncthreads();
    for (int entry = threadIdx.x; entry < entries; entry += kListThreads) {
      const uint32_t digit = (RankOfScore(scores[entry]) ^ cut) >> shift;
      if (digit < kListThreads) atomicAdd(&shared.counts[digit], 1);
    }
    __syncthreads();
    const uint32_t digit = kListThreads - 1 - threadIdx.x;
    const int equal = shared.counts[digit];
    const int above = SumBeforeThread(equal, shared);
    if (above < ties && ties <= above + equal) {
      shared.cut = cut | digit << shift;
      shared.ties = ties - above;
    }
    __syncthreads();
    cut = shared.cut;
    ties = shared.ties;
  }

  // Each thread lists a run of entries, after those of the threads before it.
  const Range mine = Share(entries, threadIdx.x, kListThreads);
  int above = 0;
  int equal = 0;
  for (int64_t entry = mine.begin; entry < mine.end; ++entry) {
    const uint32_t rank = RankOfScore(scores[entry]);
    above += rank > cut ? 1 : 0;
    equal += rank == cut ? 1 : 0;
  }
  const int ties_before = min(SumBeforeThread(equal, shared), ties);
  chosen += SumBeforeThread(above, shared) + ties_before;
  ties -= ties_before;
  for (int64_t entry = mine.begin; entry < mine.end; ++entry) {
    const uint32_t rank = RankOfScore(scores[entry]);
    if (rank > cut || (rank == cut && ties-- > 0)) *chosen++ = static_cast<int32_t>(entry);
  }
}

template <typename T>
cudaError_t ScoreEntries(Queue queue, const Batch& batch, const ChooseEntriesOp& op, Range rows,
                         bool plain) {
  const ScoreWork<T> work{&batch.tokens[rows.begin],
                          Rows<const T>(op.queries.Rows(rows)),
                          Rows<const float>(op.head_weights.Rows(rows)),
                          Rows<float>(op.scores),
                          EntryTable(batch, op.keys),
                          op.heads(),
                          op.count};
  const int64_t pieces =
      std::min(CeilDiv(int64_t{kBlocksPerMultiprocessor} * queue.multiprocessors, rows.size()),
               CeilDiv(op.scores.columns, kTileKeys));
  if constexpr (sizeof(T) == 2) {
    const int dim = op.keys.dim;
    if (!plain && dim <= kTileDim && dim % kChunkValues == 0 && HasAlignedRows(op.queries)) {
      return Launch(queue, {rows.size(), kScoreThreads, sizeof(ScoreTiles<T>), pieces},
                    ScoreEntriesKernel<T>, work);
    }
  }
  return Launch(queue, {rows.size(), kTileKeys, 0, pieces}, PlainScoreEntriesKernel<T>, work);
}

}  // namespace

cudaError_t ChooseEntries(Queue queue, const Batch& batch, const ChooseEntriesOp& op, bool plain) {
  for (int64_t first = 0; first < op.queries.rows; first += op.scores.rows) {
    const Range rows{first, std::min(first + op.scores.rows, op.queries.rows)};
    cudaError_t error = WithType(op.keys.dtype, [&]<typename T>(T) {
      return ScoreEntries<T>(queue, batch, op, rows, plain);
    });
    if (error != cudaSuccess) return error;
    Tensor lists = op.chosen.Rows(rows);
    lists.stride = lists.stride * SizeOf(lists.dtype) / sizeof(int32_t);
    error = Launch(queue, {rows.size(), kListThreads, sizeof(ListMemory)}, ListBestEntriesKernel,
                   &batch.tokens[first], op.keys.rate, op.count, Rows<const float>(op.scores),
                   Rows<int32_t>(lists));
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

}  // namespace chorus::cuda
