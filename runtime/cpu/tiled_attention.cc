#include <algorithm>

#include "runtime/cpu/attention.h"
#include "runtime/cpu/kv_layout.h"
#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/tiled_attention.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include "runtime/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSpanTiles = kSpan / kTileSlots;
constexpr int kMaxQueries = 6;
constexpr int kWideVectors = kVectorRegisters / 8;

// Adds, for `depth` steps in order, factors[query][step] times a few vectors to each query's sums.
template <int kQueries, int kVectors, int kFactorStride, typename Load>
HWY_INLINE void Accumulate(const float* factors, int64_t depth, Load load,
                           Vec (&sums)[kQueries][kVectors]) {
  for (int64_t step = 0; step < depth; ++step) {
    Vec loaded[kVectors];
    CHORUS_UNROLL
    for (int v = 0; v < kVectors; ++v) loaded[v] = load(step, v);
    CHORUS_UNROLL
    for (int q = 0; q < kQueries; ++q) {
      const Vec factor = Splat(factors[q * kFactorStride + step]);
      CHORUS_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[q][v] = hn::MulAdd(factor, loaded[v], sums[q][v]);
    }
  }
}

template <int kQueries, int kVectors, typename Visit>
HWY_INLINE void ForEachSum(Vec (&sums)[kQueries][kVectors], Visit visit) {
  CHORUS_UNROLL
  for (int q = 0; q < kQueries; ++q) {
    CHORUS_UNROLL
    for (int v = 0; v < kVectors; ++v) visit(q, v, sums[q][v]);
  }
}

// Up to kMaxQueries queries of one sequence that read the same key head, in order of position.
template <typename T>
class QueryTile {
 public:
  QueryTile(const Batch& batch, const AttentionOp& op, int kv_head, T* copies)
      : copies_(copies),
        batch_(batch),
        op_(op),
        cache_(op.cache),
        kv_head_(kv_head),
        dim_(op.cache.head_dim) {}

  void Add(int64_t token, int head) {
    const PlannedToken& planned = batch_.tokens[token];
    if (count_ == kMaxQueries || planned.seat != seat_) Flush();
    seat_ = planned.seat;
    visible_[count_] = VisiblePositions(planned.position, op_.window);
    outputs_[count_] = op_.output.row(token) + head * dim_;
    const float* query = op_.qkv.row(token) + head * dim_;
    for (int i = 0; i < dim_; i += kLanes) {
      const Vec scaled = hn::Mul(LoadUpTo(query + i, dim_ - i), Splat(op_.scale));
      hn::Store(scaled, kFloats, queries_[count_] + i);
    }
    ++count_;
  }

  void Flush() {
    if (count_ == 0) return;
    const Range all{visible_[0].begin, visible_[count_ - 1].end};
    for (int64_t start = all.begin / kSpan * kSpan; start < all.end; start += kSpan) {
      AttendToSpan(start);
    }
    for (int q = 0; q < count_; ++q) {
      for (int i = 0; i < dim_; i += kLanes) {
        StoreUpTo(hn::Div(LoadWide(results_[q] + i), Splat(totals_[q])), outputs_[q] + i, dim_ - i);
      }
    }
    count_ = 0;
  }

 private:
  void AttendToSpan(int64_t start) {
    Range seen[kMaxQueries];  // within the span
    for (int q = 0; q < count_; ++q) {
      seen[q] = {std::clamp<int64_t>(visible_[q].begin - start, 0, kSpan),
                 std::clamp<int64_t>(visible_[q].end - start, 0, kSpan)};
    }
    const Range any{seen[0].begin, seen[count_ - 1].end};
    LocateTiles(start, any);
    ScoreKeys({any.begin / kLanes, CeilDiv(any.end, kLanes)});

    float maxima[kMaxQueries];
    float totals[kMaxQueries];
    for (int q = 0; q < count_; ++q) {
      if (seen[q].size() > 0) Exponentiate(weights_[q], seen[q], maxima[q], totals[q]);
      std::fill_n(span_results_[q], cache_.width(), 0.0F);
    }

    // Only keys that all the queries see are taken together. A zero weight for the others would not
    // do: zero times a non-finite value would spoil a token that never attends to it.
    Range common{seen[count_ - 1].begin, seen[0].end};
    if (common.size() <= 0) common = {any.end, any.end};
    for (int q = 0; q < count_; ++q) {
      AddValues(q, 1, {seen[q].begin, std::min(common.begin, seen[q].end)});
    }
    AddValues(0, count_, common);
    for (int q = 0; q < count_; ++q) {
      AddValues(q, 1, {common.end, seen[q].end});
      if (seen[q].size() > 0) Merge(q, visible_[q].begin >= start, maxima[q], totals[q]);
    }
  }

  // Finds the tiles that hold `positions` of the span. Blocks that aren't whole tiles are copied.
  void LocateTiles(int64_t start, Range positions) {
    const bool in_place = batch_.block_size % kTileSlots == 0;
    for (int64_t tile = positions.begin / kTileSlots; tile * kTileSlots < positions.end; ++tile) {
      const int64_t first = tile * kTileSlots;
      if (in_place) {
        tiles_[tile] = cache_.Key(batch_.CacheSlot(seat_, start + first), kv_head_);
        continue;
      }
      T* copy = copies_ + tile * 2 * kTileSlots * cache_.width();
      std::fill_n(copy, kTileSlots * dim_, T{});
      for (int64_t at = 0; at < std::min<int64_t>(kTileSlots, positions.end - first); ++at) {
        const int64_t slot = batch_.CacheSlot(seat_, start + first + at);
        const T* key = cache_.Key(slot, kv_head_);
        for (int i = 0; i < dim_; ++i) copy[i * kTileSlots + at] = key[i * kTileSlots];
        std::copy_n(cache_.Value(slot, kv_head_), cache_.width(),
                    copy + (kTileSlots + at) * cache_.width());
      }
      tiles_[tile] = copy;
    }
  }

  // Calls kernel(queries, width, first vector) with constants, to cover `vectors`.
  template <typename Kernel>
  static HWY_INLINE void ForEachTileShape(int queries, Range vectors, Kernel kernel) {
    WithConstant<kMaxQueries>(queries, [&](auto count) HWY_ATTR {
      int64_t first = vectors.begin;
      for (; first + kWideVectors <= vectors.end; first += kWideVectors) {
        kernel(count, std::integral_constant<int, kWideVectors>(), first);
      }
      for (; first < vectors.end; ++first) kernel(count, std::integral_constant<int, 1>(), first);
    });
  }

  HWY_NOINLINE void ScoreKeys(Range vectors) {
    const int64_t values_offset = kTileSlots * cache_.width();
    ForEachTileShape(count_, vectors, [&](auto queries, auto width, int64_t first) HWY_ATTR {
      constexpr int kWidth = width;
      const T* keys[kWidth];
      CHORUS_UNROLL
      for (int v = 0; v < kWidth; ++v) {
        const int64_t at = (first + v) * kLanes;
        keys[v] = tiles_[at / kTileSlots] + at % kTileSlots;
      }
      const auto load = [&](int64_t i, int v) HWY_ATTR {
        hwy::Prefetch(keys[v] + i * kTileSlots + values_offset);
        return LoadWide(keys[v] + i * kTileSlots);
      };
      Vec sums[queries][width];
      ForEachSum(sums, [](int, int, Vec& sum) HWY_ATTR { sum = hn::Zero(kFloats); });
      Accumulate<queries, width, kMaxHeadDim>(queries_[0], dim_, load, sums);
      ForEachSum(sums, [&](int q, int v, Vec& sum) HWY_ATTR {
        hn::Store(sum, kFloats, weights_[q] + (first + v) * kLanes);
      });
    });
  }

  // Turns the scores of the `seen` positions into weights.
  static void Exponentiate(float* scores, Range seen, float& maximum, float& total) {
    const int64_t first = seen.begin / kLogicalLanes * kLogicalLanes;
    const int64_t end = RoundUp(seen.end, kLogicalLanes);
    std::fill(scores + first, scores + seen.begin, -kInfinity);
    std::fill(scores + seen.end, scores + end, -kInfinity);
    maximum = Maximum(scores + first, end - first);
    const Vec shift = Splat(maximum);
    total = OrderedSum(end - first, [&](int64_t i, Vec sum) HWY_ATTR {
      const Vec weight = ExpOfNegative(hn::Sub(LoadWide(scores + first + i), shift));
      hn::Store(weight, kFloats, scores + first + i);
      return hn::Add(sum, weight);
    });
  }

  HWY_INLINE void AddValues(int first_query, int queries, Range positions) {
    if (positions.size() > 0) AddSomeValues(first_query, queries, positions);
  }

  HWY_NOINLINE void AddSomeValues(int first_query, int count, Range positions) {
    const int64_t row = cache_.width();
    ForEachTileShape(
        count, {0, row / kLanes}, [&](auto queries, auto width, int64_t first) HWY_ATTR {
          const auto result = [&](int q, int v) {
            return span_results_[first_query + q] + (first + v) * kLanes;
          };
          Vec sums[queries][width];
          ForEachSum(sums, [&](int q, int v, Vec& sum) HWY_ATTR { sum = LoadWide(result(q, v)); });
          for (int64_t at = positions.begin; at < positions.end;) {
            const int64_t offset = at % kTileSlots;
            const int64_t depth = std::min(kTileSlots - offset, positions.end - at);
            const T* values =
                tiles_[at / kTileSlots] + (kTileSlots + offset) * row + first * kLanes;
            const auto load = [&](int64_t i, int v)
                                  HWY_ATTR { return LoadWide(values + i * row + v * kLanes); };
            Accumulate<queries, width, kSpan>(weights_[first_query] + at, depth, load, sums);
            at += depth;
          }
          ForEachSum(sums, [&](int q, int v, Vec& sum)
                               HWY_ATTR { hn::Store(sum, kFloats, result(q, v)); });
        });
  }

  void Merge(int q, bool first_span, float maximum, float total) {
    if (first_span) {
      std::copy_n(span_results_[q], cache_.width(), results_[q]);
      maxima_[q] = maximum;
      totals_[q] = total;
      return;
    }
    const float merged = std::max(maxima_[q], maximum);
    const Vec old_scale = ExpOfNegative(Splat(maxima_[q] - merged));
    const Vec new_scale = ExpOfNegative(Splat(maximum - merged));
    const auto combine = [&](Vec so_far, Vec span) HWY_ATTR {
      return hn::MulAdd(span, new_scale, hn::Mul(so_far, old_scale));
    };
    for (int i = 0; i < dim_; i += kLanes) {
      hn::Store(combine(LoadWide(results_[q] + i), LoadWide(span_results_[q] + i)), kFloats,
                results_[q] + i);
    }
    maxima_[q] = merged;
    totals_[q] = hn::GetLane(combine(Splat(totals_[q]), Splat(total)));
  }

  HWY_ALIGN_MAX float queries_[kMaxQueries][kMaxHeadDim];
  HWY_ALIGN_MAX float weights_[kMaxQueries][kSpan];
  HWY_ALIGN_MAX float span_results_[kMaxQueries][kMaxHeadDim];
  HWY_ALIGN_MAX float results_[kMaxQueries][kMaxHeadDim];
  float maxima_[kMaxQueries];
  float totals_[kMaxQueries];
  Range visible_[kMaxQueries];
  float* outputs_[kMaxQueries];
  const T* tiles_[kSpanTiles];
  T* copies_;
  const Batch& batch_;
  const AttentionOp& op_;
  KvLayout<T> cache_;
  int kv_head_;
  int dim_;
  int count_ = 0;
  int32_t seat_ = -1;
};

}  // namespace

void TiledAttentionKernel(const Batch& batch, const AttentionOp& op, const Tensor& scratch,
                          ThreadPool& pool) {
  constexpr int64_t kTasksPerThread = 8;
  const int64_t tokens = op.qkv.rows;
  const int64_t kv_heads = op.cache.heads;
  // Runs of kMaxQueries tokens fill their tiles for any group size.
  const int64_t run =
      tokens * kv_heads >= kMaxQueries * kTasksPerThread * pool.size() ? kMaxQueries : 1;
  WithElementType(op.cache.dtype, [&]<typename T>(T) {
    pool.Run(CeilDiv(tokens, run) * kv_heads, [&](int64_t task, int thread) HWY_ATTR {
      const int kv_head = static_cast<int>(task % kv_heads);
      const int64_t first = task / kv_heads * run;
      const int group_start = kv_head * op.heads_per_kv - op.head_offset;
      const Range heads{std::max(group_start, 0),
                        std::min(group_start + op.heads_per_kv, op.heads)};
      QueryTile<T> tile(batch, op, kv_head, scratch.row<T>(thread));
      for (int64_t token = first; token < std::min(first + run, tokens); ++token) {
        for (int64_t head = heads.begin; head < heads.end; ++head) tile.Add(token, head);
      }
      tile.Flush();
    });
  });
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(TiledAttentionKernel);

void TiledAttention(const Batch& batch, const AttentionOp& op, const Tensor& scratch,
                    ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(TiledAttentionKernel)(batch, op, scratch, pool);
}

}  // namespace chorus::cpu
#endif
