// The part of the chunked scan that chunks can do apart. One kernel convolves, and the next makes
// the mixing matrices and the factors. chunked_scan.cuh explains the letters.
#include <numbers>

#include "runtime/cuda/kernels/chunked_scan.cuh"

namespace chorus::cuda {
namespace {

constexpr int kChannelsPerBlock = kWarpLanes * kChunkValues;  // to convolve
constexpr int kTokensPerWarp = kScanTokens / kScanWarps;      // likewise
constexpr int kHeadsPerBlock = 8;  // that use one product of their queries and keys
constexpr float kLog2E = std::numbers::log2e_v<float>;
// A decay of 2^-64 is as good as 0. Without this floor, one huge step would swallow the later
// tokens' part of a sum of logarithms, and an infinite one would make the differences NaN.
constexpr float kLeastLog2Decay = -64;

// The length of the chunk that begins at this token, or 0 if none does.
__device__ __forceinline__ int ChunkLengthAt(RunList runs, int index) {
  int run = 0;
  for (int after = *runs.count; after - run > 1;) {
    const int middle = (run + after) / 2;
    if (runs.starts[middle] <= index) {
      run = middle;
    } else {
      after = middle;
    }
  }
  const int begin = runs.starts[run];
  const int end = runs.starts[run + 1];
  if (index >= end || end - begin < kShortestChunkedRun) return 0;
  return (index - begin) % kScanTokens == 0 ? min(end - index, kScanTokens) : 0;
}

// A block takes the chunks that begin among its kScanTokens tokens of the step, which is one chunk
// inside a long run. So the grid's size needs no knowledge of the runs.
template <typename Visit>
__device__ __forceinline__ void ForEachChunk(RunList runs, Visit visit) {
#pragma unroll 1
  for (int offset = 0; offset < kScanTokens; offset += kWarpLanes) {
    const int first = blockIdx.x * kScanTokens + offset;
    const int length = ChunkLengthAt(runs, first + Lane());
    for (unsigned left = __ballot_sync(kAllLanes, length > 0); left != 0; left &= left - 1) {
      const int lane = __ffs(static_cast<int>(left)) - 1;
      visit(ScanChunk{first + lane, __shfl_sync(kAllLanes, length, lane)});
    }
  }
}

// A lane's channels, in fp32 and as they lie in memory. Were the latter held as 16-bit values, the
// compiler would unpack them at once, and so wait for each load where it starts.
using Floats = Chunk<float, kChunkValues>;
using Pairs = Chunk<uint32_t>;

__device__ __forceinline__ Pairs LoadPairs(const __nv_bfloat16* from) {
  if (Chunk<__nv_bfloat16>::IsWhole(from, kChunkValues))
    return *reinterpret_cast<const Pairs*>(from);
  const auto* bits = reinterpret_cast<const uint16_t*>(from);
  Pairs pairs;
#pragma unroll
  for (int i = 0; i < Pairs::kSize; ++i) {
    pairs.values[i] = bits[2 * i] | uint32_t{bits[2 * i + 1]} << 16;
  }
  return pairs;
}

__device__ __forceinline__ Floats LoadFloats(const float* from) {
  using Half = Chunk<float>;
  const Half halves[] = {Half::Load(from), Half::Load(from + Half::kSize)};
  Floats floats;
#pragma unroll
  for (int i = 0; i < Floats::kSize; ++i) floats.Set(i, halves[i / Half::kSize][i % Half::kSize]);
  return floats;
}

__device__ __forceinline__ Floats WidenAll(const Pairs& pairs) {
  Floats floats;
#pragma unroll
  for (int i = 0; i < Floats::kSize; ++i) {
    const auto bits = static_cast<uint16_t>(pairs.values[i / 2] >> (i % 2 * 16));
    floats.Set(i, Widen(__nv_bfloat16(__nv_bfloat16_raw{bits})));
  }
  return floats;
}

// Slides along a sequence, so that each input is loaded once.
class Convolution {
 public:
  // Ready for the token `index`.
  __device__ __forceinline__ Convolution(const Recurrence<__nv_bfloat16>& op, int index,
                                         int channel) {
    const PlannedToken token = op.tokens[index];
    const int width = op.layout.conv_width;
    if (op.conv_bias != nullptr) bias_ = LoadFloats(op.conv_bias + channel);
#pragma unroll
    for (int back = 0; back < kMaxScanConvWidth; ++back) {
      if (back >= width) continue;
      weights_[back] = LoadFloats(op.conv_weight[width - 1 - back] + channel);
      if (back == 0 || back > token.position) continue;
      inputs_[back - 1] = HasNeighbour(op.tokens, index, -back)
                              ? WidenAll(LoadPairs(op.input[index - back] + channel))
                              : LoadFloats(op.states[token.seat] +
                                           op.layout.History(token.position - back) + channel);
    }
  }

  // With SiLU applied.
  __device__ __forceinline__ Floats Next(const Floats& input) {
#pragma unroll
    for (int back = kMaxScanConvWidth - 1; back > 0; --back) inputs_[back] = inputs_[back - 1];
    inputs_[0] = input;
    Floats result;
#pragma unroll
    for (int i = 0; i < Floats::kSize; ++i) {
      float sum = bias_[i];
#pragma unroll
      for (int back = 0; back < kMaxScanConvWidth; ++back) {
        sum = fmaf(inputs_[back][i], weights_[back][i], sum);
      }
      // The sigmoid, as the square of a reciprocal root: that is one instruction, where a division
      // is a dozen with a branch.
      const float root = rsqrtf(1 + Exp2(-kLog2E * sum));
      result.Set(i, sum * root * root);
    }
    return result;
  }

 private:
  Floats bias_ = {};
  Floats weights_[kMaxScanConvWidth] = {};  // the newest token's first
  Floats inputs_[kMaxScanConvWidth] = {};   // likewise
};

// What the delta rule multiplies a lane's channels by. The whole warp calls it.
__device__ __forceinline__ float NormScale(const RecurrenceLayout& layout, const Floats& values,
                                           int channel) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < Floats::kSize; ++i) squares = fmaf(values[i], values[i], squares);
#pragma unroll
  for (int distance = 1; distance < kMaxScanKeyDim / Floats::kSize; distance *= 2) {
    const float other = __shfl_xor_sync(kAllLanes, squares, distance);
    if (distance * Floats::kSize < layout.key_dim) squares += other;
  }
  if (channel >= layout.Value(0)) return 1;
  return rsqrtf((squares + kDeltaNormEpsilon) * (channel < layout.Key(0) ? layout.key_dim : 1));
}

// Loads the tokens from `first` on, and repeats `last` in place of later ones. One test of the
// alignment serves all, so that no load waits for the one before.
template <int kCount>
__device__ __forceinline__ void LoadTokens(Pairs (&to)[kCount],
                                           const Rows<const __nv_bfloat16>& input, int first,
                                           int last, int channel) {
  if (Chunk<__nv_bfloat16>::IsWhole(input.data, kChunkValues) && input.stride % kChunkValues == 0) {
#pragma unroll
    for (int t = 0; t < kCount; ++t) {
      to[t] = *reinterpret_cast<const Pairs*>(input[min(first + t, last)] + channel);
    }
    return;
  }
#pragma unroll
  for (int t = 0; t < kCount; ++t) to[t] = LoadPairs(input[min(first + t, last)] + channel);
}

// The warps split a chunk's tokens, and the lanes the block's channels.
__global__ void __launch_bounds__(kScanThreads, 3)
    ConvolveChunksKernel(Recurrence<__nv_bfloat16> op, RunList runs, PreparedRows rows) {
  AwaitEarlierKernels();
  constexpr int kTokensAtOnce = 4;
  const int first_channel = blockIdx.y * kChannelsPerBlock;
  const bool normalises = op.IsDelta() && first_channel < op.layout.Value(0);
  // Spare lanes repeat the last channels, as the whole warp must take part in each norm.
  const int wanted = first_channel + Lane() * kChunkValues;
  const int channel = min(wanted, static_cast<int>(op.layout.channels()) - kChunkValues);

  ForEachChunk(runs, [&](ScanChunk chunk) {
    const int begin = chunk.begin + Warp() * kTokensPerWarp;
    const int end = min(begin + kTokensPerWarp, chunk.begin + chunk.length);
    if (begin >= end) return;
    Pairs next[kTokensAtOnce];
    LoadTokens(next, op.input, begin, end - 1, channel);
    Convolution convolution(op, begin, channel);
    for (int first = begin; first < end; first += kTokensAtOnce) {
      Pairs inputs[kTokensAtOnce];
#pragma unroll
      for (int t = 0; t < kTokensAtOnce; ++t) inputs[t] = next[t];
      // Loaded a round ahead, to hide the wait.
      const int later = first + kTokensAtOnce;
      if (later < end) LoadTokens(next, op.input, later, end - 1, channel);
#pragma unroll
      for (int t = 0; t < kTokensAtOnce; ++t) {
        const Floats values = convolution.Next(WidenAll(inputs[t]));
        const float scale = normalises ? NormScale(op.layout, values, channel) : 1;
        Pairs pairs;
#pragma unroll
        for (int i = 0; i < Pairs::kSize; ++i) {
          pairs.values[i] = PackPair<ScanOperand>(values[2 * i] * scale, values[2 * i + 1] * scale);
        }
        if (first + t >= end || wanted != channel) continue;
        *reinterpret_cast<Pairs*>(rows.Channels(first + t) + channel) = pairs;
      }
    }
  });
}

// For each token of a chunk. Those past its end have a decay of 1 and a gain of 0.
struct alignas(16) HeadScalars {
  // d[t, s], for s <= t. A quotient of the two products could be 0 / 0; this stays within [0, 1].
  __device__ __forceinline__ float Decay(int t, int s) const {
    return Exp2(log2_decays[t] - log2_decays[s]);
  }

  float log2_decays[kScanTokens];  // summed from the chunk's start
  float gains[kScanTokens];
};

struct MixingMemory {
  Tile<ScanOperand, kScanTokens, kMaxScanKeyDim> queries;
  Tile<ScanOperand, kScanTokens, kMaxScanKeyDim> keys;
  HeadScalars heads[kHeadsPerBlock];
  // G[t, s] is at [s][t]. The spare columns spread a warp's writes over all banks.
  alignas(16) float key_products[kScanTokens][kScanTokens + 4];
};

// A warp finds a head's scalars, two adjacent tokens to a lane, and stores the factors a and b.
__device__ __forceinline__ void FindScalars(const Recurrence<__nv_bfloat16>& op,
                                            const PreparedRows& rows, ScanChunk chunk, int head,
                                            HeadScalars& scalars) {
  static_assert(kScanTokens == 2 * kWarpLanes);
  float logs[2] = {};
  float gains[2] = {};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int t = 2 * Lane() + i;
    if (t >= chunk.length) continue;
    const float step = op.Step(chunk.begin + t, head);
    const float log2_decay = kLog2E * op.LogDecay(head, step);
    logs[i] = log2_decay < kLeastLog2Decay ? kLeastLog2Decay : log2_decay;  // keeps a NaN
    gains[i] = op.Gain(chunk.begin + t, head, step);
  }
  const float through_lane = SumUpToLane(logs[0] + logs[1]);
  const float sums[] = {through_lane - logs[1], through_lane};
  const float total = __shfl_sync(kAllLanes, through_lane, kWarpLanes - 1);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int t = 2 * Lane() + i;
    scalars.log2_decays[t] = sums[i];
    scalars.gains[t] = gains[i];
    if (t >= chunk.length) continue;
    StorePair(rows.Factors(chunk.begin + t, head), Exp2(sums[i]),
              Exp2(total - sums[i]) * (op.IsDelta() ? 1 : gains[i]));
  }
}

// A warp's 16 x 16 dot products of the tokens from `row` on with those from `column` on.
struct DotProducts {
  using Vectors = Tile<ScanOperand, kScanTokens, kMaxScanKeyDim>;

  __device__ __forceinline__ DotProducts(Vectors& left, Vectors& right, int first_row,
                                         int first_column, int key_dim)
      : row(first_row), column(first_column) {
    for (int k = 0; k < key_dim; k += kFragment) {
      uint32_t a[4];
      uint32_t b[4];
      left.LoadLeft(a, row, k);
      right.LoadRight(b, column, k);
      MultiplyAccumulate<ScanOperand>(sums[0], a, b[0], b[1]);
      MultiplyAccumulate<ScanOperand>(sums[1], a, b[2], b[3]);
    }
  }

  // Calls visit(t, s, the product at [t, s], the one at [t, s + 1]) for each pair that a lane has.
  template <typename Visit>
  __device__ __forceinline__ void ForEachPair(Visit visit) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        visit(row + SumRow(half), column + 8 * n + SumColumn(), sums[n][2 * half],
              sums[n][2 * half + 1]);
      }
    }
  }

  int row;
  int column;
  float sums[2][4] = {};
};

// A warp stores a fragment of a head's P.
__device__ __forceinline__ void StoreOutputMixing(const PreparedRows& rows, ScanChunk chunk,
                                                  int head, const HeadScalars& scalars,
                                                  const DotProducts& scores) {
  const bool with_gains = rows.layout.rule == RecurrenceRule::kMamba2;
  const auto weigh = [&](int t, int s, float score) {
    return s <= t ? score * scalars.Decay(t, s) * (with_gains ? scalars.gains[s] : 1) : 0;
  };
  scores.ForEachPair([&](int t, int s, float first, float second) {
    if (t >= chunk.length) return;
    *reinterpret_cast<uint32_t*>(rows.OutputMixing(chunk.begin + t, head) + s) =
        PackPair<ScanOperand>(weigh(t, s, first), weigh(t, s + 1, second));
  });
}

// A thread finds one column of X in fp32, from the top down, and stores that column of T. As the
// decays come in only at the end, all heads of a key head work from the same G.
__device__ __forceinline__ void StoreUpdateMixing(const PreparedRows& rows, ScanChunk chunk,
                                                  int head, const HeadScalars& scalars,
                                                  const MixingMemory& shared, int column) {
  ScanOperand* to = rows.UpdateMixing(chunk.begin, head) + column;
  float recalled[kScanTokens] = {};  // G X, as far as the rows of X found so far give it
#pragma unroll
  for (int s = 0; s < kScanTokens; ++s, to += rows.mixing_stride) {
    const float x = scalars.gains[s] * (s == column ? 1 : -recalled[s]);
    const float decay = scalars.Decay(s, column);
    const ScanOperand value = Narrow<ScanOperand>(column <= s ? x * decay : 0);
    if (s < chunk.length && column < RoundUp(s + 1, kFragment)) *to = value;
#pragma unroll
    for (int t = 0; t < kScanTokens; ++t) {
      if (t > s) recalled[t] = fmaf(x, shared.key_products[s][t], recalled[t]);
    }
  }
}

constexpr int BlocksPerKeyHead(int heads_per_key) {
  return static_cast<int>(CeilDiv(heads_per_key, kHeadsPerBlock));
}

// A block takes some of the heads of one key head.
__global__ void __launch_bounds__(kScanThreads, 4)
    MixChunksKernel(Recurrence<__nv_bfloat16> op, RunList runs, PreparedRows rows) {
  AwaitEarlierKernels();
  const RecurrenceLayout& layout = op.layout;
  auto& shared = SharedMemory<MixingMemory>();
  const int key_head = blockIdx.y / BlocksPerKeyHead(op.heads_per_key);
  const int part = blockIdx.y % BlocksPerKeyHead(op.heads_per_key);
  // A rank may have only some of the heads of its first and last key heads.
  const int group = key_head * op.heads_per_key - op.head_offset;
  const int first_head = max(group, 0) + part * kHeadsPerBlock;
  const int heads = min(min(group + op.heads_per_key, layout.heads) - first_head, kHeadsPerBlock);
  if (heads <= 0) return;

  ForEachChunk(runs, [&](ScanChunk chunk) {
    const ScanOperand* channels = rows.Channels(chunk.begin);
    const auto width = [&](int) { return layout.key_dim; };
    StartCopyingRows<kMaxScanKeyDim>(shared.queries, channels + layout.Query(key_head), rows.stride,
                                     chunk.length, width);
    StartCopyingRows<kMaxScanKeyDim>(shared.keys, channels + layout.Key(key_head), rows.stride,
                                     chunk.length, width);
    CommitCopies();
    for (int h = Warp(); h < heads; h += kScanWarps) {
      FindScalars(op, rows, chunk, first_head + h, shared.heads[h]);
    }
    WaitForCopies<0>();
    __syncthreads();

    // The warps take turns at the fragments on and below the diagonal.
    int turn = 0;
    for (int row = 0; row < kScanTokens; row += kFragment) {
      for (int column = 0; column <= row; column += kFragment) {
        if (turn++ % kScanWarps != Warp()) continue;
        const DotProducts scores(shared.queries, shared.keys, row, column, layout.key_dim);
        for (int h = 0; h < heads; ++h) {
          StoreOutputMixing(rows, chunk, first_head + h, shared.heads[h], scores);
        }
        if (!op.IsDelta()) continue;
        DotProducts(shared.keys, shared.keys, row, column, layout.key_dim)
            .ForEachPair([&](int t, int s, float first, float second) {
              shared.key_products[s][t] = first;
              shared.key_products[s + 1][t] = second;
            });
      }
    }
    __syncthreads();
    if (!op.IsDelta()) return;

    for (int h = threadIdx.x / kScanTokens; h < heads; h += kScanThreads / kScanTokens) {
      StoreUpdateMixing(rows, chunk, first_head + h, shared.heads[h], shared,
                        threadIdx.x % kScanTokens);
    }
    __syncthreads();
  });
}

}  // namespace

cudaError_t PrepareChunkedScan(Queue queue, const Batch& batch, const RecurrenceOp& op,
                               RunList runs, const PreparedRows& rows) {
  const int64_t width = CeilDiv(op.input.rows, kScanTokens);
  const Recurrence<__nv_bfloat16> typed(batch, op);
  const cudaError_t error =
      Launch(queue, {width, kScanThreads, 0, CeilDiv(op.shape.channels(), kChannelsPerBlock)},
             ConvolveChunksKernel, typed, runs, rows);
  if (error != cudaSuccess) return error;
  const int height = op.shape.key_heads * BlocksPerKeyHead(op.heads_per_key);
  return Launch(queue, {width, kScanThreads, sizeof(MixingMemory), height}, MixChunksKernel, typed,
                runs, rows);
}

}  // namespace chorus::cuda
