// Paged attention on tensor cores. A block takes the queries of one task that share a key head, and
// streams that head's keys and values through shared memory.
#include <numbers>
#include <type_traits>

#include "runtime/cuda/kernels/decode_attention.cuh"
#include "runtime/cuda/kernels/key_stream.cuh"
#include "runtime/cuda/kernels/online_softmax.cuh"
#include "runtime/cuda/kernels/partials.cuh"

namespace chorus::cuda {
namespace {

constexpr int kWarps = kFlashWarps;
constexpr int kThreads = kFlashThreads;

// The warps form a grid: `row_warps` take 16 queries each, and the rest cut the output's
// dimensions. Those compute the same scores, which costs little where memory sets the pace.
template <typename T, bool coded, int dim, int value_dim, int row_warps>
struct Tiling {
  using Element = T;

  static constexpr bool kCoded = coded;  // for an 8-bit cache
  static constexpr int kBuffers = coded ? 1 : 2;
  static constexpr int kDim = dim;
  static constexpr int kValueDim = value_dim;
  static constexpr int kRowWarps = row_warps;
  static constexpr int kRows = kFragment * row_warps;
  // Of one warp. Where they don't divide evenly, the last warp has none.
  static constexpr int kColumns = RoundUp(value_dim * row_warps / kWarps, kFragment);
  static constexpr bool kHasSpareWarp = kColumns * kWarps > value_dim* row_warps;
  static_assert(value_dim % kColumns == 0);
  // As many as shared memory has room for. Changing it changes the bytes.
  static constexpr int kKeys = dim == 512 ? 16 : dim > 128 ? 32 : 64;

  struct Shared {
    __device__ __forceinline__ void Score(int row, int buffer, float (&scores)[kKeys / 8][4]) {
      ScoreTile<1, (coded && dim == 256 ? 8 : dim / kFragment)>(queries, row, keys[buffer], scores);
    }
    __device__ __forceinline__ auto& Values(int buffer) { return values[buffer]; }

    Tile<T, kRows, dim> queries;
    Tile<T, kKeys, dim> keys[kBuffers];
    Tile<T, kKeys, value_dim> values[kBuffers];
  };
};

// For heads so wide that the warps all take the same 16 queries, and cut the dimensions of the
// scores too.
template <typename Tiles, typename T = Tiles::Element>
struct WideKeys {
  static constexpr int kPieces = Tiles::kKeys / 8;

  // The whole block calls it.
  __device__ __forceinline__ void Score(int row, int buffer, float (&scores)[kPieces][4]) {
    float mine[kPieces][4] = {};
    ScoreTile<kWarps>(queries, row, keys[buffer], mine);
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const float (&sums)[4] = mine[piece];
      warp_scores[Warp()][piece][Lane()] = {{sums[0], sums[1], sums[2], sums[3]}};
    }
    __syncthreads();
#pragma unroll
    for (const auto& theirs : warp_scores) {
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        const Chunk<float> sums = theirs[piece][Lane()];
#pragma unroll
        for (int i = 0; i < 4; ++i) scores[piece][i] += sums[i];
      }
    }
  }

  Tile<T, Tiles::kRows, Tiles::kDim> queries;
  Tile<T, Tiles::kKeys, Tiles::kDim> keys[Tiles::kBuffers];
  Chunk<float> warp_scores[kWarps][kPieces][kWarpLanes];
};

// Latents are their own values.
template <typename T, bool coded>
struct LatentTiling : Tiling<T, coded, 576, 512, 1> {
  struct Shared : WideKeys<Tiling<T, coded, 576, 512, 1>> {
    __device__ __forceinline__ auto& Values(int buffer) { return this->keys[buffer]; }
  };
};

template <typename T, bool coded>
struct WideTiling : Tiling<T, coded, 512, 512, 1> {
  using Base = Tiling<T, coded, 512, 512, 1>;

  struct Shared : WideKeys<Base> {
    __device__ __forceinline__ auto& Values(int buffer) { return values[buffer]; }

    Tile<T, Base::kKeys, Base::kValueDim> values[Base::kBuffers];
  };
};

// The queries of a task that read one key head, numbered by token and then by head.
struct QueryRows {
  __device__ int Token(int row) const { return row / heads; }
  __device__ int Head(int row) const { return first_head + row % heads; }

  int first_head;
  int heads;
  int first;  // this block's
  int end;
};

template <typename Tiles>
using StreamOf = std::conditional_t<Tiles::kCoded, CodedKeyStream<Tiles>, KeyStream<Tiles>>;
template <typename Tiles>
using SharedOf = StreamOf<Tiles>::Shared;

template <typename Tiles, typename T>
__device__ __forceinline__ void LoadQueries(const Attention<T>& op, AttentionTask task,
                                            QueryRows rows, typename Tiles::Shared& shared) {
  constexpr int kChunks = Tiles::kDim / kChunkValues;
  for (int i = threadIdx.x; i < Tiles::kRows * kChunks; i += kThreads) {
    const int row = min(rows.first + i / kChunks, rows.end - 1);  // spare rows repeat the last
    const T* query = op.qkv[task.first_token + rows.Token(row)] + rows.Head(row) * Tiles::kDim;
    *reinterpret_cast<Chunk<T>*>(shared.queries.At(i / kChunks, i % kChunks)) =
        Chunk<T>::Load(query + i % kChunks * kChunkValues);
  }
}

template <typename Tiles, typename T, typename Task>
__device__ __forceinline__ void RunQueries(const Attention<T>& op, Task task, int kv_head,
                                           QueryRows rows, float* partials) {
  auto& shared = SharedMemory<SharedOf<Tiles>>();
  const PlannedToken first_token = op.tokens[task.first_token];
  constexpr bool kShared = std::is_same_v<Task, SharedTask>;
  const auto position_of = [&](int row) {
    const int token = rows.Token(min(row, rows.end - 1));
    return kShared ? op.tokens[task.first_token + token].position : first_token.position + token;
  };
  // Under a window, only the earliest row's sequence is sure to have all the blocks still.
  int earliest = rows.first;
  int seat = first_token.seat;
  if constexpr (kShared) {
    for (int row = rows.first; op.window > 0 && row < rows.end + rows.heads; row += rows.heads) {
      if (position_of(row) < position_of(earliest)) earliest = min(row, rows.end - 1);
    }
    seat = op.tokens[task.first_token + rows.Token(earliest)].seat;
  }
  const int begin = max(op.FirstVisible(position_of(earliest)), task.first_span * kSpan);
  const int end = min(position_of(rows.end) + 1, task.end_span * kSpan);
  if (begin >= end) return;

  const int first_tile = begin / Tiles::kKeys * Tiles::kKeys;
  StreamOf<Tiles> stream(op, seat, kv_head, begin, end, shared);
  LoadQueries<Tiles>(op, task, rows, shared);

  const int warp_row = Warp() % Tiles::kRowWarps * kFragment;
  const int warp_column = Warp() / Tiles::kRowWarps * Tiles::kColumns;
  const bool is_spare = Tiles::kHasSpareWarp && warp_column >= Tiles::kValueDim;
  Visible visible[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int position = position_of(rows.first + warp_row + SumRow(half));
    visible[half] = {op.FirstVisible(position), position};
  }

  WeightedValues<Tiles::kColumns> merged;
  for (int first_key = first_tile; first_key < end;) {
    WeightedValues<Tiles::kColumns> span;
    const int span_end = min(SpansUpTo(first_key) * kSpan, end);
    for (; first_key < span_end; first_key += Tiles::kKeys) {
      const int buffer = stream.Await(first_key, shared);
      if (is_spare || rows.first + warp_row >= rows.end) continue;
      float scores[Tiles::kKeys / 8][4] = {};
      shared.Score(warp_row, buffer, scores);
      AddValues(scores, shared.Values(buffer), warp_column, op.scale * std::numbers::log2e_v<float>,
                first_key, visible, span);
    }
    span.EndSpan();
    merged.Append(span);  // to nothing, this gives the span itself
  }
  __syncthreads();  // before the next task's copies

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = rows.first + warp_row + SumRow(half);
    if (is_spare || row >= rows.end) continue;
    const Softmax softmax = merged.softmax[half];
    const int column = warp_column + SumColumn();
    if (!kShared && task.partial == kNoPartial) {
      T* output = op.output[task.first_token + rows.Token(row)] + rows.Head(row) * Tiles::kValueDim;
      const float scale = 1 / FinalTotal(op, rows.Head(row), softmax);
#pragma unroll
      for (int piece = 0; piece < Tiles::kColumns / 8; ++piece) {
        StorePair(output + column + 8 * piece, merged.sums[piece][2 * half] * scale,
                  merged.sums[piece][2 * half + 1] * scale);
      }
    } else {
      float* partial = PartialOf(op, partials, task.partial + rows.Token(row) * task.partial_stride,
                                 rows.Head(row));
#pragma unroll
      for (int piece = 0; piece < Tiles::kColumns / 8; ++piece) {
        StorePair(partial + column + 8 * piece, merged.sums[piece][2 * half],
                  merged.sums[piece][2 * half + 1]);
      }
      if (column == 0) StorePair(partial + Tiles::kValueDim, softmax.maximum, softmax.total);
    }
  }
}

// A task is cut into `blocks`: by key head, and then by rows of queries. Gives the block's rows.
template <typename Tiles, typename T, typename Task>
__device__ __forceinline__ QueryRows RunBlock(const Attention<T>& op, Task task, int block,
                                              int blocks, float* partials) {
  const int row_blocks = blocks / op.kv_heads;
  const int kv_head = block / row_blocks;
  const auto [first_head, heads] = GroupOfKeyHead(op, kv_head);
  const int first_row = block % row_blocks * Tiles::kRows;
  const QueryRows rows{first_head, heads, first_row,
                       min(first_row + Tiles::kRows, task.tokens * heads)};
  if (rows.first < rows.end) RunQueries<Tiles>(op, task, kv_head, rows, partials);
  return rows;
}

// The grid's height shares out the tasks, however many the step has.
template <typename Tiles, typename T>
__global__ void __launch_bounds__(kThreads)
    SingleFlashAttentionKernel(Attention<T> op, TaskList<AttentionTask> list, float* partials,
                               const MergeTask* merges, int32_t* finished_pieces) {
  AwaitEarlierKernels();
  for (int index = *list.begin + blockIdx.y; index < *list.end; index += gridDim.y) {
    const AttentionTask task = list.tasks[index];
    const QueryRows rows = RunBlock<Tiles>(op, task, blockIdx.x, gridDim.x, partials);
    MergeIfLast<Tiles::kValueDim>(op, task, {rows.first_head + rows.first, rows.end - rows.first},
                                  partials, merges, finished_pieces);
  }
}

// For tiled and for shared tasks. A loop over them would cost registers that it doesn't have, so
// the grid has room for as many as the step can have.
template <typename Tiles, typename T, typename Task>
__global__ void __launch_bounds__(kThreads)
    TiledFlashAttentionKernel(Attention<T> op, TaskList<Task> list, int task_blocks,
                              float* partials) {
  AwaitEarlierKernels();
  const int index = *list.begin + blockIdx.x / task_blocks;
  if (index >= *list.end) return;
  RunBlock<Tiles>(op, list.tasks[index], blockIdx.x % task_blocks, task_blocks, partials);
}

// A block takes one head.
template <typename T>
__global__ void MergeSpansKernel(Attention<T> op, TaskList<MergeTask> list, float* partials) {
  AwaitEarlierKernels();
  for (int index = *list.begin + blockIdx.y; index < *list.end; index += gridDim.y) {
    MergePartials(op, list.tasks[index], partials, blockIdx.x, threadIdx.x * kMergedDims);
  }
}

template <typename Tiled, typename Single, typename T>
cudaError_t LaunchAll(Queue queue, const Attention<T>& op, const AttentionWork& work) {
  static_assert(std::max(sizeof(SharedOf<Tiled>), sizeof(SharedOf<Single>)) <= 99 << 10,
                "the most that a block gets on sm_86 and sm_89");
  const int group = std::min(op.heads_per_kv, op.heads);
  const auto launch_tiles = [&]<typename Task>(const TaskList<Task>& list, int task_tokens) {
    const auto blocks = static_cast<int>(op.kv_heads * CeilDiv(task_tokens * group, Tiled::kRows));
    return Launch(queue, {int64_t{list.launch_width} * blocks, kThreads, sizeof(SharedOf<Tiled>)},
                  TiledFlashAttentionKernel<Tiled, T, Task>, op, list, blocks, work.partials);
  };
  cudaError_t error = launch_tiles(work.tiled, work.tiled_task_tokens);
  if (error != cudaSuccess) return error;
  error = launch_tiles(work.shared, work.shared_task_tokens);
  if (error != cudaSuccess) return error;
  error = Launch(queue,
                 {op.kv_heads * CeilDiv(group, Single::kRows), kThreads, sizeof(SharedOf<Single>),
                  std::min(work.single.launch_width, kMaxGridHeight)},
                 SingleFlashAttentionKernel<Single, T>, op, work.single, work.partials,
                 work.merges.tasks, work.finished_pieces);
  if (error != cudaSuccess || work.finished_pieces != nullptr) return error;
  return Launch(
      queue,
      {op.heads, op.value_dim / kMergedDims, 0, std::min(work.merges.launch_width, kMaxGridHeight)},
      MergeSpansKernel<T>, op, work.merges, work.partials);
}

template <bool kCoded, int kDim, int kValueDim, typename T>
cudaError_t LaunchWithValues(Queue queue, const Attention<T>& op, const AttentionWork& work) {
  // A warp's registers hold a span's sums and the merged ones for at most 128 dimensions.
  return LaunchAll<Tiling<T, kCoded, kDim, kValueDim, (kValueDim > 128 ? 2 : 4)>,
                   Tiling<T, kCoded, kDim, kValueDim, 1>>(queue, op, work);
}

template <bool kCoded, typename T>
cudaError_t LaunchForCache(Queue queue, const Attention<T>& op, const AttentionWork& work) {
  using Latents = LatentTiling<T, kCoded>;
  if (op.latents) return LaunchAll<Latents, Latents>(queue, op, work);
  using Wide = WideTiling<T, kCoded>;
  if (op.head_dim == 512) return LaunchAll<Wide, Wide>(queue, op, work);
  if (op.head_dim == 64) return LaunchWithValues<kCoded, 64, 64>(queue, op, work);
  if (op.head_dim == 96) return LaunchWithValues<kCoded, 96, 96>(queue, op, work);
  if (op.head_dim == 128) return LaunchWithValues<kCoded, 128, 128>(queue, op, work);
  if (op.head_dim == 192) return LaunchWithValues<kCoded, 192, 128>(queue, op, work);
  return LaunchWithValues<kCoded, 256, 256>(queue, op, work);
}

}  // namespace

cudaError_t FlashAttention(Queue queue, const Batch& batch, const AttentionOp& op,
                           const AttentionWork& work) {
  AttentionWork rest = work;
  if (!queue.deterministic && FitsDecodeAttention(op)) {
    if (const cudaError_t error = DecodeAttention(queue, {batch, op}, work)) return error;
    rest.single.launch_width = 0;
  }
  return WithHalfType(op.cache.dtype, [&]<typename T>(T) {
    const Attention<T> typed(batch, op);
    return op.cache.code == CodeType::kNone ? LaunchForCache<false>(queue, typed, rest)
                                            : LaunchForCache<true>(queue, typed, rest);
  });
}

}  // namespace chorus::cuda
