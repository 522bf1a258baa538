// Attention that only has to read the cache quickly. A block takes one key head of a task, and its
// warps take tiles of the keys in turn, each at its own pace and through stages of its own. An
// 8-bit cache is widened in registers, and its scales are applied to the scores and the weights.
#include <numbers>

#include "runtime/cuda/kernels/decode_attention.cuh"
#include "runtime/cuda/kernels/decode_tiles.cuh"
#include "runtime/cuda/kernels/partials.cuh"

namespace chorus::cuda {
namespace decode {
namespace {

// A lane's key in some tile. Its block is loaded well before its slot is needed.
class KeyPlace {
 public:
  __device__ __forceinline__ KeyPlace(const SeatState& seats, int seat, unsigned position)
      : block_(seats.block_tables[int64_t{seat} * seats.blocks_per_seat +
                                  position / seats.block_size]),
        offset_(position % seats.block_size) {}

  __device__ __forceinline__ int Slot(const SeatState& seats) const {
    return block_ * seats.block_size + offset_;
  }

 private:
  int block_;
  int offset_;
};

// A warp attends to its tiles of the positions from `begin` to `end`. It has at least one.
template <typename Tiles>
__device__ __forceinline__ void AttendToTiles(const Attention<Element>& op, int seat, int begin,
                                              int end, typename Tiles::Shared& shared) {
  constexpr int kFours = Tiles::kFours;
  const auto bytes = [](const auto* data) { return reinterpret_cast<const uint8_t*>(data); };
  const int kv_head = blockIdx.x;
  const HeadInCache head =
      Tiles::kCoded ? HeadInCache{op.coded.Key(0, kv_head), op.coded.Value(0, kv_head),
                                  bytes(op.coded.Scales(0, kv_head)), op.coded.slot_bytes()}
                    : HeadInCache{bytes(op.Key(0, kv_head)), bytes(op.StoredValue(0, kv_head)),
                                  nullptr, op.slot_size * static_cast<int>(sizeof(Element))};
  constexpr int kStep = Tiles::kWarps * Tiles::kKeys;
  const int first = begin + Warp() * Tiles::kKeys;
  // Keys past the end repeat the last, and get no weight.
  const auto place_in = [&](int first_key) {
    return KeyPlace(op.seats, seat, min(first_key + Lane() % Tiles::kKeys, end - 1));
  };
  auto& stages = shared.stages[Warp()];
  KeyPlace next = place_in(first);
  const auto fetch = [&](unsigned turn) {
    const int first_key = first + turn * kStep;
    const int slot = next.Slot(op.seats);
    next = place_in(first_key + kStep);
    if (first_key < end) FetchTile<Tiles>(head, slot, stages[turn % Tiles::kStages]);
    CommitCopies();  // also when empty, so that the waits count alike
  };
#pragma unroll
  for (int turn = 0; turn < Tiles::kStages - 1; ++turn) fetch(turn);

  Softmax softmax;  // of head Quad(); each of its lanes has a part of the total
  float sums[Tiles::kLaneDims / 2][4] = {};
#pragma unroll 1
  for (unsigned turn = 0; first + static_cast<int>(turn) * kStep < end; ++turn) {
    const int keys = end - first - turn * kStep;
    fetch(turn + Tiles::kStages - 1);
    WaitForCopies<Tiles::kStages - 1>();
    __syncwarp();  // all lanes' copies have landed
    const auto& stage = stages[turn % Tiles::kStages];
    float scores[kFours];
    ScoreKeys<Tiles>(shared, stage, scores);

    float maximum = softmax.maximum;
#pragma unroll
    for (int four = 0; four < kFours; ++four) {
      float& score = scores[four];
      score *= op.scale * std::numbers::log2e_v<float>;
      if constexpr (Tiles::kCoded) score *= stage.scales[ScoredKey(four)].x;
      if (ScoredKey(four) >= keys) score = -INFINITY;
      maximum = fmaxf(maximum, score);
    }
    maximum = ReduceLanes<4>(maximum, Maximum());
    const float fade = Exp2(softmax.maximum - maximum);
    softmax = {maximum, softmax.total * fade};

    float weights[kFours];
#pragma unroll
    for (int four = 0; four < kFours; ++four) {
      weights[four] = Exp2(scores[four] - maximum);
      softmax.total += weights[four];
      if constexpr (Tiles::kCoded) weights[four] *= stage.scales[ScoredKey(four)].y;
    }
    if (__any_sync(kAllLanes, fade != 1)) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float fade_of_head = __shfl_sync(kAllLanes, fade, 4 * (SumColumn() + i));
#pragma unroll
        for (auto& of_pair : sums) {
          of_pair[i] *= fade_of_head;
          of_pair[i + 2] *= fade_of_head;
        }
      }
    }
    AddWeightedValues<Tiles>(stage, weights, sums);
    __syncwarp();  // the stage is free
  }

  auto& results = shared.ResultsOf(Warp());
  softmax.total = ReduceLanes<4>(softmax.total, Sum());
  if (InQuad() == 0) results.softmax[Quad()] = softmax;
#pragma unroll
  for (int pair = 0; pair < Tiles::kLaneDims / 2; ++pair) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float* to = &results.sums[SumColumn() + i][Tiles::DimOf(Quad(), 2 * pair)];
      *reinterpret_cast<float2*>(to) = {sums[pair][i], sums[pair][i + 2]};
    }
  }
}

// The whole block joins the results of its first `warps`, and writes the task's.
template <typename Tiles>
__device__ __forceinline__ void MergeWarps(const Attention<Element>& op, AttentionTask task,
                                           HeadGroup group, int warps, float* partials) {
  auto& shared = SharedMemory<typename Tiles::Shared>();
  for (int item = threadIdx.x; item < group.count * Tiles::kDim / 2; item += blockDim.x) {
    const int row = item / (Tiles::kDim / 2);
    const int dim = item % (Tiles::kDim / 2) * 2;
    Softmax merged;
    float2 sums{};
#pragma unroll 4
    for (int warp = 0; warp < warps; ++warp) {
      const SpanMerge merge(merged, shared.ResultsOf(warp).softmax[row]);
      const auto theirs = *reinterpret_cast<const float2*>(&shared.ResultsOf(warp).sums[row][dim]);
      sums = {merge(sums.x, theirs.x), merge(sums.y, theirs.y)};
    }
    const int head = group.first + row;
    if (task.partial == kNoPartial) {
      const float scale = Reciprocal(FinalTotal(op, head, merged));
      StorePair(op.output[task.first_token] + head * Tiles::kDim + dim, sums.x * scale,
                sums.y * scale);
    } else {
      auto* partial = reinterpret_cast<float2*>(PartialOf(op, partials, task.partial, head));
      partial[dim / 2] = sums;
      if (dim == 0) partial[Tiles::kDim / 2] = {merged.maximum, merged.total};
    }
  }
}

// The grid's width has the key heads, and its height shares out the tasks.
template <typename Tiles>
__global__ void __launch_bounds__(Tiles::kWarps* kWarpLanes, 3)
    DecodeAttentionKernel(Attention<Element> op, TaskList<AttentionTask> list, float* partials,
                          const MergeTask* merges, int32_t* finished_pieces) {
  LetNextKernelStart();
  AwaitEarlierKernels();
  auto& shared = SharedMemory<typename Tiles::Shared>();
  const HeadGroup group = GroupOfKeyHead(op, blockIdx.x);
  for (int index = *list.begin + blockIdx.y; index < *list.end; index += gridDim.y) {
    const AttentionTask task = list.tasks[index];
    const PlannedToken token = op.tokens[task.first_token];
    const int head = group.first + min(Quad(), group.count - 1);  // spare rows repeat the last
    StageQueries<Tiles>(op.qkv[task.first_token] + head * Tiles::kDim, shared);
    const int begin = max(op.FirstVisible(token.position), task.first_span * kSpan);
    const int end = min(token.position + 1, task.end_span * kSpan);
    const int warps = min(Tiles::kWarps, (end - begin + Tiles::kKeys - 1) / Tiles::kKeys);
    __syncthreads();  // the queries are there, and the last task's results are free
    if (Warp() < warps) AttendToTiles<Tiles>(op, token.seat, begin, end, shared);
    __syncthreads();

    if (warps > 0) MergeWarps<Tiles>(op, list.tasks[index], group, warps, partials);
    MergeIfLast<Tiles::kDim>(op, list.tasks[index], group, partials, merges, finished_pieces);
  }
}

template <typename Tiles>
cudaError_t LaunchTiles(Queue queue, const Attention<Element>& op, const AttentionWork& work) {
  const Grid grid{op.kv_heads, Tiles::kWarps * kWarpLanes, sizeof(typename Tiles::Shared),
                  std::min(work.single.launch_width, kMaxGridHeight)};
  return Launch(queue, grid, DecodeAttentionKernel<Tiles>, op, work.single, work.partials,
                work.merges.tasks, work.finished_pieces);
}

template <CodeType kCode>
cudaError_t LaunchForCode(Queue queue, const Attention<Element>& op, const AttentionWork& work) {
  if (op.head_dim == 64) return LaunchTiles<Tiling<kCode, 64>>(queue, op, work);
  if (op.head_dim == 128) return LaunchTiles<Tiling<kCode, 128>>(queue, op, work);
  return LaunchTiles<Tiling<kCode, 256>>(queue, op, work);
}

}  // namespace
}  // namespace decode

// It is built for bf16 alone. In fp16, a weight times an 8-bit value's scale would be too small.
bool FitsDecodeAttention(const AttentionOp& op) {
  return op.cache.dtype == DType::kBF16 && HasUsualHeadSize(op.cache) &&
         std::min(op.heads_per_kv, op.heads) <= decode::kMostHeads && HasAlignedRows(op.qkv);
}

cudaError_t DecodeAttention(Queue queue, const Attention<__nv_bfloat16>& op,
                            const AttentionWork& work) {
  if (op.coded.code() == CodeType::kNone)
    return decode::LaunchForCode<CodeType::kNone>(queue, op, work);
  return op.coded.code() == CodeType::kFp8
             ? decode::LaunchForCode<CodeType::kFp8>(queue, op, work)
             : decode::LaunchForCode<CodeType::kInt8>(queue, op, work);
}

}  // namespace chorus::cuda
