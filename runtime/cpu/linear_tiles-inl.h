// The innermost loops of a matrix product: register tiles on packed panels. Included once for each
// target.
#if defined(CHORUS_RUNTIME_CPU_LINEAR_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_LINEAR_TILES_INL_H
#undef CHORUS_RUNTIME_CPU_LINEAR_TILES_INL_H
#else
#define CHORUS_RUNTIME_CPU_LINEAR_TILES_INL_H
#endif

#include <hwy/cache_control.h>

#include <algorithm>
#include <variant>

#include "runtime/cpu/amx.h"
#include "runtime/cpu/packed_matrix.h"
#include "runtime/cpu/pair_products-inl.h"
#include "runtime/cpu/simd-inl.h"
#include "runtime/cpu/tile_work.h"

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

// A tile is some tokens by some strips. A strip is one vector of each half of a panel.
inline constexpr int kStripsPerPanel = kHalfPanel / kLanes;
inline constexpr int kTileSums = kVectorRegisters * 3 / 4;
inline constexpr int kTileTokens = kTileSums / 2;
// Up to this many tokens are read where they lie; more would run out of address registers.
inline constexpr int kDirectTokens = 6;

// Whether a product runs on AMX's tile registers. One token waits for memory, not for arithmetic,
// and vector loads from several panels at once stream weights faster than tile loads do.
template <typename T>
constexpr bool UsesTiles(int64_t tokens) {
  return std::is_same_v<T, AmxPair> && tokens > 1;
}

// Fused multiply-adds take each column of pairs in two turns.
template <typename T>
inline constexpr int kTurns = std::is_same_v<T, BF16Pair> ? 2 : 1;

template <typename T>
HWY_INLINE Vec ForTurn(Vec values, int turn) {
  if constexpr (kTurns<T> == 1) return values;
  return turn == 0 ? SecondOfPairs(values) : FirstOfPairs(values);
}

template <typename T>
HWY_INLINE void LoadStrip(const T* column, int lane, int turn, Vec& low, Vec& high) {
  if constexpr (std::is_same_v<T, BF16>) {
    const Vec both =
        hn::BitCast(kFloats, hn::Load(hn::Repartition<T, Floats>(), column + 2 * lane));
    low = FirstOfPairs(both);
    high = SecondOfPairs(both);
  } else if constexpr (kIsPair<T>) {
    const auto* pairs = reinterpret_cast<const float*>(column) + lane;
    low = ForTurn<T>(LoadWide(pairs), turn);
    high = ForTurn<T>(LoadWide(pairs + kHalfPanel), turn);
  } else {
    low = LoadWide(column + lane);
    high = LoadWide(column + kHalfPanel + lane);
  }
}

template <typename T>
HWY_INLINE Vec AddProduct(Vec input, Vec weights, Vec sums) {
  if constexpr (std::is_same_v<T, DotPair>) {
    return DotOfPairs(input, weights, sums);
  } else {
    return hn::MulAdd(input, weights, sums);
  }
}

template <typename T, int kTokens, int kStrips>
HWY_NOINLINE void MultiplyTile(const TileWork<T>& work, int first_strip) {
  const int first_panel = first_strip / kStripsPerPanel;
  const int first_lane = first_strip % kStripsPerPanel * kLanes;
  const auto panel_of = [](int strip) { return strip / kStripsPerPanel; };
  const auto lane_of = [&](int strip) { return first_lane + strip % kStripsPerPanel * kLanes; };
  float* const first_sums = work.sums + first_panel * kPanelRows;
  const auto sums_at = [&](int token, int strip, int half) {
    return first_sums + token * kSumsStride + panel_of(strip) * kPanelRows + half * kHalfPanel +
           lane_of(strip);
  };

  const int64_t input_stride = kTokens > kDirectTokens ? kPieceStride : work.input_stride;
  const int64_t panel_stride = work.panel_stride;
  // Tiles that pass over one panel in turn share out the fetching.
  constexpr int kPasses = std::max(kStripsPerPanel / kStrips, 1);
  const int64_t prefetch_step = CeilDiv(work.prefetch_step, kPasses);
  const float* input = work.inputs;
  const T* column = work.weights + first_panel * panel_stride;
  const char* prefetch = work.prefetch + first_panel * panel_stride * sizeof(T) +
                         first_strip % kStripsPerPanel / kStrips * prefetch_step * work.depth;

  // Without pairs, all columns are one run.
  const int64_t runs = kIsPair<T> ? work.depth / kRunPairs : 1;
  const bool resume = work.resume;
  [[maybe_unused]] HWY_ALIGN float waiting[kTokens][2 * kStrips][kLanes];
  for (int64_t run = 0; run < runs; ++run) {
    Vec sums[kTokens][kStrips][2];
    CHORUS_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      CHORUS_UNROLL
      for (int i = 0; i < 2 * kStrips; ++i) {
        sums[t][i / 2][i % 2] =
            resume && !kIsPair<T> ? LoadWide(sums_at(t, i / 2, i % 2)) : hn::Zero(kFloats);
      }
    }

    CHORUS_NO_UNROLL
    for (const float* end = input + (kIsPair<T> ? kRunPairs : work.depth); input != end; ++input) {
      CHORUS_UNROLL
      for (int s = 0; s < kStrips; ++s) {
        if (s % kStripsPerPanel == 0) {
          const char* line = prefetch + panel_of(s) * panel_stride * sizeof(T);
          hwy::Prefetch(line);
          if constexpr (sizeof(T) == 4) hwy::Prefetch(line + prefetch_step / 2);
        }
        CHORUS_UNROLL
        for (int turn = 0; turn < kTurns<T>; ++turn) {
          Vec low;
          Vec high;
          LoadStrip(column + panel_of(s) * panel_stride, lane_of(s), turn, low, high);
          CHORUS_UNROLL
          for (int t = 0; t < kTokens; ++t) {
            const Vec x = ForTurn<T>(Splat(input[t * input_stride]), turn);
            sums[t][s][0] = AddProduct<T>(x, low, sums[t][s][0]);
            sums[t][s][1] = AddProduct<T>(x, high, sums[t][s][1]);
          }
          // Or the compiler keeps the first turn's loads, for which there are no registers.
          if constexpr (kTurns<T> > 1) asm("" : "+r"(input), "+r"(column));
        }
      }
      column += kPanelRows;
      prefetch += prefetch_step;
    }

    CHORUS_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      CHORUS_UNROLL
      for (int i = 0; i < 2 * kStrips; ++i) {
        float* total = sums_at(t, i / 2, i % 2);
        if constexpr (kIsPair<T>) {
          EndRun(sums[t][i / 2][i % 2], run, resume, waiting[t][i], total);
        } else {
          hn::StoreU(sums[t][i / 2][i % 2], kFloats, total);
        }
      }
    }
  }
}

// Few tokens leave registers for several strips, which hides the latency of each sum.
constexpr int StripsAtOnce(int64_t tokens) {
  // Between strips, each token's input stays in a register too.
  const int64_t fit = std::min<int64_t>(kTileSums, kVectorRegisters - 2 - tokens) / (2 * tokens);
  return fit >= 4 ? 4 : fit >= 2 ? 2 : 1;
}

template <typename T>
void MultiplyPanels(const TileWork<T>& work, int tokens, int panels) {
  [[maybe_unused]] const std::conditional_t<kIsPair<T>, FlushingSubnormals, std::monostate> mode{};
  WithConstant<kTileTokens>(tokens, [&](auto count) HWY_ATTR {
    constexpr int kWide = StripsAtOnce(count);
    const int strips = panels * kStripsPerPanel;
    for (int strip = 0; strip < strips; strip += kWide) {
      WithConstant<kWide>(std::min(kWide, strips - strip), [&](auto width) HWY_ATTR {
        MultiplyTile<T, decltype(count)::value, width>(work, strip);
      });
    }
  });
}

#if HWY_TARGET == HWY_AVX3

// One token by weights in AMX's layout, with fused multiply-adds that give AMX's bits. A pair has
// one input of each of its group's two runs.
template <int kPanels>
HWY_NOINLINE void MultiplyOneToken(const TileWork<AmxPair>& work) {
  constexpr int kHalves = 2 * kPanels;
  const int64_t panel_stride = work.panel_stride;
  const int64_t prefetch_step = work.prefetch_step;
  const float* input = work.inputs;
  const AmxPair* column = work.weights;
  const char* prefetch = work.prefetch;
  Vec totals[kHalves];
  CHORUS_UNROLL
  for (int half = 0; half < kHalves; ++half) {
    totals[half] = work.resume ? LoadWide(work.sums + half * kHalfPanel) : hn::Zero(kFloats);
  }
  for (const float* end = input + work.depth; input != end;) {
    Vec runs[kHalves][2];
    CHORUS_UNROLL
    for (auto& both : runs) both[0] = both[1] = hn::Zero(kFloats);
    CHORUS_NO_UNROLL
    for (const float* group_end = input + kGroupPairs; input != group_end; ++input) {
      const Vec inputs = Splat(*input);
      CHORUS_UNROLL
      for (int half = 0; half < kHalves; ++half) {
        const int64_t panel = half / 2 * panel_stride;
        hwy::Prefetch(prefetch + panel * sizeof(AmxPair) + half % 2 * prefetch_step / 2);
        const Vec weights =
            LoadWide(reinterpret_cast<const float*>(column + panel) + half % 2 * kHalfPanel);
        runs[half][0] = hn::MulAdd(FirstOfPairs(inputs), FirstOfPairs(weights), runs[half][0]);
        runs[half][1] = hn::MulAdd(SecondOfPairs(inputs), SecondOfPairs(weights), runs[half][1]);
      }
      column += kPanelRows;
      prefetch += prefetch_step;
    }
    CHORUS_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      totals[half] = hn::Add(totals[half], hn::Add(runs[half][0], runs[half][1]));
    }
  }
  CHORUS_UNROLL
  for (int half = 0; half < kHalves; ++half) {
    hn::StoreU(totals[half], kFloats, work.sums + half * kHalfPanel);
  }
}

inline void MultiplyPanels(const TileWork<AmxPair>& work, int tokens, int panels) {
  if (UsesTiles<AmxPair>(tokens)) return MultiplyOnAmx(work, tokens, panels);
  const FlushingSubnormals mode{};
  WithConstant<kTaskPanels>(panels, [&](auto count) HWY_ATTR { MultiplyOneToken<count>(work); });
}

#endif

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
