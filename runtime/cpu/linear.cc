#include "runtime/cpu/linear.h"

#include <algorithm>
#include <cstring>

#include "runtime/cpu/packed_matrix.h"
#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/linear.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include "runtime/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

// A tile is some tokens by some strips. A strip is one vector of each half of a panel.
constexpr int kStripsPerPanel = kHalfPanel / kLanes;
constexpr int kTileSums = kVectorRegisters * 3 / 4;
constexpr int kTileTokens = kTileSums / 2;
// Up to this many tokens are read where they lie; more would run out of address registers.
constexpr int kDirectTokens = 6;

// Longer inputs are cut into pieces, and more tokens into blocks, so that a block of inputs and two
// panels stay in the second cache. A piece's sums go on from the last one's, so the order holds.
constexpr int64_t kPieceInputs = 768;
constexpr int64_t kPieceStride = kPieceInputs + 16;  // odd in cache lines, to spread over the sets
constexpr int64_t kBlockTokens = 144;
constexpr int64_t kTaskPanels = 4;
constexpr int64_t kSumsStride = kTaskPanels * kPanelRows;

template <typename T>
struct TileWork {
  const float* inputs;
  int64_t input_stride;
  int64_t depth;
  const T* weights;  // of the first panel
  int64_t panel_stride;
  float* sums;  // of the first panel; [tokens, kSumsStride]
  bool resume;
  // Each step asks for this address and advances it, to have later weights on their way.
  const char* prefetch;
  int64_t prefetch_step;
};

template <typename T>
HWY_INLINE void LoadStrip(const T* column, int lane, Vec& low, Vec& high) {
  if constexpr (std::is_same_v<T, BF16>) {
    const hn::RebindToUnsigned<Floats> bits;
    const auto pairs = hn::BitCast(bits, hn::Load(hn::Repartition<T, Floats>(), column + 2 * lane));
    low = hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs));
    high = hn::BitCast(kFloats, hn::And(pairs, hn::Set(bits, 0xFFFF0000)));
  } else {
    low = LoadWide(column + lane);
    high = LoadWide(column + kHalfPanel + lane);
  }
}

template <typename T, int kTokens, int kStrips>
HWY_NOINLINE void MultiplyTile(const TileWork<T>& work, int first_strip) {
  const int first_panel = first_strip / kStripsPerPanel;
  const int first_lane = first_strip % kStripsPerPanel * kLanes;
  const auto panel_of = [](int strip) { return strip / kStripsPerPanel; };
  const auto lane_of = [&](int strip) { return first_lane + strip % kStripsPerPanel * kLanes; };
  const auto sums_at = [&](int token, int strip, int half) {
    return work.sums + token * kSumsStride + (first_panel + panel_of(strip)) * kPanelRows +
           half * kHalfPanel + lane_of(strip);
  };

  Vec sums[kTokens][kStrips][2];
  CHORUS_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    CHORUS_UNROLL
    for (int i = 0; i < 2 * kStrips; ++i) {
      sums[t][i / 2][i % 2] = work.resume ? LoadWide(sums_at(t, i / 2, i % 2)) : hn::Zero(kFloats);
    }
  }

  const int64_t input_stride = kTokens > kDirectTokens ? kPieceStride : work.input_stride;
  const int64_t panel_stride = work.panel_stride;
  const int64_t prefetch_step = work.prefetch_step;
  const T* column = work.weights + first_panel * panel_stride;
  const char* prefetch = work.prefetch + first_panel * panel_stride * sizeof(T);
  for (const float *input = work.inputs, *end = input + work.depth; input != end; ++input) {
    CHORUS_UNROLL
    for (int s = 0; s < kStrips; ++s) {
      if (s % kStripsPerPanel == 0)
        hwy::Prefetch(prefetch + panel_of(s) * panel_stride * sizeof(T));
      Vec low;
      Vec high;
      LoadStrip(column + panel_of(s) * panel_stride, lane_of(s), low, high);
      CHORUS_UNROLL
      for (int t = 0; t < kTokens; ++t) {
        const Vec x = Splat(input[t * input_stride]);
        sums[t][s][0] = hn::MulAdd(x, low, sums[t][s][0]);
        sums[t][s][1] = hn::MulAdd(x, high, sums[t][s][1]);
      }
    }
    column += kPanelRows;
    prefetch += prefetch_step;
  }

  CHORUS_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    CHORUS_UNROLL
    for (int i = 0; i < 2 * kStrips; ++i) {
      hn::StoreU(sums[t][i / 2][i % 2], kFloats, sums_at(t, i / 2, i % 2));
    }
  }
}

// Few tokens leave registers for several strips, which hides the latency of each sum.
template <typename T>
void MultiplyPanels(const TileWork<T>& work, int tokens, int panels) {
  WithConstant<kTileTokens>(tokens, [&](auto count) HWY_ATTR {
    constexpr int kFit = kTileSums / (2 * count);
    constexpr int kWide = kFit >= 4 ? 4 : kFit >= 2 ? 2 : 1;
    const int strips = panels * kStripsPerPanel;
    for (int strip = 0; strip < strips; strip += kWide) {
      WithConstant<kWide>(std::min(kWide, strips - strip), [&](auto width) HWY_ATTR {
        MultiplyTile<T, decltype(count)::value, width>(work, strip);
      });
    }
  });
}

HWY_INLINE Vec Activate(Activation activation, Vec x) {
  switch (activation) {
    case Activation::kSilu:
      return hn::Mul(x, Sigmoid(x));
    case Activation::kGeluTanh: {
      // (1 + tanh(u)) / 2 is sigmoid(2u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
      const Vec slope = hn::MulAdd(hn::Mul(x, x), Splat(0.07135481627F), Splat(1.59576912161F));
      return hn::Mul(x, Sigmoid(hn::Mul(x, slope)));
    }
    case Activation::kRelu:
      return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), x);
    case Activation::kNone:
      break;
  }
  return x;
}

// Turns the sums of some panels into outputs.
void Finish(const LinearOp& op, const float* sums, Range tokens, Range panels) {
  const bool gated = op.weight->gated;
  const int64_t outputs = op.weight->outputs();
  const Range columns = panels * (gated ? kHalfPanel : kPanelRows);
  const int64_t count = std::min(columns.end, outputs) - columns.begin;
  const float* bias = op.bias ? op.bias.row(0) + columns.begin : nullptr;
  for (int64_t token = tokens.begin; token < tokens.end; ++token, sums += kSumsStride) {
    float* output = op.output.row(token) + columns.begin;
    for (int64_t i = 0; i < count; i += kLanes) {
      const float* sum = sums + (gated ? i / kHalfPanel * kPanelRows + i % kHalfPanel : i);
      Vec value = LoadWide(sum);
      if (bias != nullptr) value = hn::Add(value, LoadUpTo(bias + i, count - i));
      value = Activate(op.activation, value);
      if (gated) {
        Vec up = LoadWide(sum + kHalfPanel);
        if (bias != nullptr) up = hn::Add(up, LoadUpTo(bias + outputs + i, count - i));
        value = hn::Mul(value, up);
      }
      StoreUpTo(hn::Mul(value, Splat(op.scale)), output + i, count - i);
    }
  }
}

// Few tokens: memory is the limit. Each thread's panels form long streams that it reads side
// by side, which keeps more loads in flight than one would. A task takes one panel from each.
template <typename T>
void StreamWeights(const LinearOp& op, ThreadPool& pool) {
  constexpr int64_t kStreams = 2;  // more were slower on Zen 5
  constexpr int64_t kPrefetchBytes = 4096;
  const int64_t panel_values = op.weight->columns * kPanelRows;
  const int64_t panel_count = PanelCount(*op.weight);
  const int64_t stream_length = CeilDiv(panel_count, pool.size() * kStreams);
  pool.Run(pool.size() * stream_length, [&](int64_t task, int) HWY_ATTR {
    const Range share = Share(panel_count, task / stream_length, pool.size());
    const int64_t first = share.begin + task % stream_length;
    const int64_t streams = CeilDiv(share.end - first, stream_length);
    const T* weights = op.weight->memory.as<T>().data() + first * panel_values;
    HWY_ALIGN float sums[kDirectTokens * kSumsStride];
    const TileWork<T> work{.inputs = op.input.row(0),
                           .input_stride = op.input.stride,
                           .depth = op.weight->columns,
                           .weights = weights,
                           .panel_stride = stream_length * panel_values,
                           .sums = sums,
                           .resume = false,
                           .prefetch = reinterpret_cast<const char*>(weights) + kPrefetchBytes,
                           .prefetch_step = kPanelRows * sizeof(T)};
    MultiplyPanels(work, op.input.rows, streams);
    for (int64_t stream = 0; stream < streams; ++stream) {
      Finish(op, sums + stream * kPanelRows, {0, op.input.rows},
             Range{0, 1} + (first + stream * stream_length));
    }
  });
}

// Lays the inputs out as [pieces, tokens, kPieceStride].
void CutIntoPieces(const Tensor& input, int64_t pieces, float* cut, ThreadPool& pool) {
  const int64_t tasks = std::min<int64_t>(pool.size(), CeilDiv(input.rows, kTileTokens));
  pool.Run(tasks, [&](int64_t task, int) {
    const Range tokens = Share(input.rows, task, tasks);
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      for (int64_t piece = 0; piece < pieces; ++piece) {
        const Range columns = Share(input.columns, piece, pieces);
        std::memcpy(cut + (piece * input.rows + token) * kPieceStride,
                    input.row(token) + columns.begin, columns.size() * sizeof(float));
      }
    }
  });
}

// Many tokens: arithmetic is the limit. Each tile of tokens passes over a panel in the cache, and
// meanwhile fetches its share of the next.
template <typename T>
void MultiplyBlock(const LinearOp& op, const float* cut, Range tokens, Range panels) {
  const int64_t depth = op.weight->columns;
  const int64_t pieces = CeilDiv(depth, kPieceInputs);
  const int64_t tiles = CeilDiv(tokens.size(), kTileTokens);
  const auto weights_at = [&](int64_t panel, int64_t piece) {
    const int64_t column = panel * depth + Share(depth, piece, pieces).begin;
    return op.weight->memory.as<T>().data() + column * kPanelRows;
  };
  HWY_ALIGN float sums[kBlockTokens * kSumsStride];
  for (int64_t piece = 0; piece < pieces; ++piece) {
    const int64_t piece_depth = Share(depth, piece, pieces).size();
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const T* next = panel + 1 < panels.end ? weights_at(panel + 1, piece)
                      : piece + 1 < pieces   ? weights_at(panels.begin, piece + 1)
                                             : weights_at(panels.end, 0);
      const int64_t step = CeilDiv(kPanelRows * sizeof(T), tiles);
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const Range rows = Share(tokens.size(), tile, tiles);
        const TileWork<T> work{
            .inputs = cut + (piece * op.input.rows + tokens.begin + rows.begin) * kPieceStride,
            .input_stride = kPieceStride,
            .depth = piece_depth,
            .weights = weights_at(panel, piece),
            .panel_stride = 0,
            .sums = sums + rows.begin * kSumsStride + (panel - panels.begin) * kPanelRows,
            .resume = piece > 0,
            .prefetch = reinterpret_cast<const char*>(next) + tile * step * piece_depth,
            .prefetch_step = step};
        MultiplyPanels(work, rows.size(), 1);
      }
    }
  }
  Finish(op, sums, tokens, panels);
}

template <typename T>
void MultiplyBlocks(const LinearOp& op, float* cut, ThreadPool& pool) {
  constexpr int64_t kTasksPerThread = 8;  // bounds the time that threads wait for the last one
  CutIntoPieces(op.input, CeilDiv(op.weight->columns, kPieceInputs), cut, pool);
  const int64_t panel_count = PanelCount(*op.weight);
  const int64_t blocks = CeilDiv(op.input.rows, kBlockTokens);
  const int64_t groups = std::clamp(CeilDiv(kTasksPerThread * pool.size(), blocks),
                                    CeilDiv(panel_count, kTaskPanels), panel_count);
  pool.Run(blocks * groups, [&](int64_t task, int) HWY_ATTR {
    MultiplyBlock<T>(op, cut, Share(op.input.rows, task / groups, blocks),
                     Share(panel_count, task % groups, groups));
  });
}

}  // namespace

void LinearKernel(const LinearOp& op, std::span<float> scratch, ThreadPool& pool) {
  if (op.input.rows == 0 || op.weight->rows == 0) return;
  WithElementType(op.weight->dtype, [&]<typename T>(T) {
    if (op.input.rows <= kDirectTokens) {
      StreamWeights<T>(op, pool);
    } else {
      MultiplyBlocks<T>(op, scratch.data(), pool);
    }
  });
}

size_t ScratchFloats(int64_t tokens, int64_t inputs) {
  return CeilDiv(inputs, kPieceInputs) * tokens * kPieceStride;
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(LinearKernel);
HWY_EXPORT(ScratchFloats);

size_t LinearScratchFloats(int64_t tokens, int64_t inputs) {
  return HWY_DYNAMIC_DISPATCH(ScratchFloats)(tokens, inputs);
}

void Linear(const LinearOp& op, std::span<float> scratch, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(LinearKernel)(op, scratch, pool);
}

}  // namespace chorus::cpu
#endif
