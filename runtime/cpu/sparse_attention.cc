// Attention to a list of entries. A task takes some heads of one token through the whole list, so
// its sums follow the list's order alone.
#include <algorithm>

#include "runtime/cpu/sparse.h"
#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/sparse_attention.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/head_lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

// Finite, so that differences of maxima are never NaN.
constexpr float kNoScore = -1e30F;

// The softmax so far of some heads, with a lane for each.
struct HeadSums : HeadLanes {
  // `sinks` has one for each head, or is null.
  void Start(const float* sinks, int heads, int values) {
    value_dim = values;
    std::fill_n(maxima, kHeads, kNoScore);
    std::fill_n(totals, kHeads, sinks != nullptr ? 1.0F : 0.0F);
    if (sinks != nullptr) std::copy_n(sinks, heads, maxima);
    for (int i = 0; i < value_dim; ++i) std::fill_n(sums[i], vectors * kLanes, 0.0F);
  }

  // Turns the scores into weights, and finds by how much the earlier sums fade.
  void Weigh(int count) {
    for (int head = 0; head < vectors * kLanes; head += kLanes) {
      const Vec earlier = LoadWide(maxima + head);
      Vec maximum = earlier;
      for (int key = 0; key < count; ++key)
        maximum = hn::Max(maximum, LoadWide(scores[key] + head));
      const Vec fade = ExpOfNegative(hn::Sub(earlier, maximum));
      Vec total = hn::Mul(LoadWide(totals + head), fade);
      for (int key = 0; key < count; ++key) {
        const Vec weight = ExpOfNegative(hn::Sub(LoadWide(scores[key] + head), maximum));
        hn::Store(weight, kFloats, scores[key] + head);
        total = hn::Add(total, weight);
      }
      hn::Store(maximum, kFloats, maxima + head);
      hn::Store(total, kFloats, totals + head);
      hn::Store(fade, kFloats, fades + head);
    }
  }

  HWY_NOINLINE void AddValues(int count) {
    for (int at = 0; at < value_dim; at += kRegisterQueries) {
      ForEachTileShape(
          std::min(kRegisterQueries, value_dim - at), {0, vectors},
          [&](auto rows, auto width, int64_t first) HWY_ATTR {
            const auto head = [&](int v) { return (first + v) * kLanes; };
            Vec tile[rows][width];
            ForEachSum(tile, [&](int row, int v, Vec& sum) HWY_ATTR {
              sum = hn::Mul(LoadWide(sums[at + row] + head(v)), LoadWide(fades + head(v)));
            });
            for (int key = 0; key < count; ++key) {
              const auto load = [&](int64_t, int v)
                                    HWY_ATTR { return LoadWide(scores[key] + head(v)); };
              Accumulate<rows, width, 1>(keys[key] + at, 1, load, tile);
            }
            ForEachSum(tile, [&](int row, int v, Vec& sum)
                                 HWY_ATTR { hn::Store(sum, kFloats, sums[at + row] + head(v)); });
          });
    }
  }

  HWY_ALIGN_MAX float sums[kMaxHeadDim][kHeads];
  HWY_ALIGN_MAX float maxima[kHeads];
  HWY_ALIGN_MAX float totals[kHeads];
  HWY_ALIGN_MAX float fades[kHeads];
  int value_dim;
};

static_assert(sizeof(HeadSums) <= kSparseScratchFloats * sizeof(float));

template <typename T>
void AttendWithHeads(const SparseAttentionOp& op, const SparseKeys& keys, const PlannedToken& token,
                     int64_t row, Range heads, HeadSums& state) {
  const int dim = op.format().dim;
  const int value_dim = op.value_dim();
  const auto head_count = static_cast<int>(heads.size());
  state.SetQueries(op.queries.row(row) + heads.begin * dim, head_count, dim, op.scale);
  state.Start(op.sinks ? op.sinks.row(0) + heads.begin : nullptr, head_count, value_dim);
  const int all = op.KeysAt(token.position);
  for (int first = 0; first < all; first += HeadLanes::kKeys) {
    const int count = std::min(HeadLanes::kKeys, all - first);
    for (int key = 0; key < count; ++key)
      state.SetKey<T>(key, keys.format(), keys.At(token, row, first + key));
    state.Score(count);
    state.Weigh(count);
    state.AddValues(count);
  }
  float* output = op.output.row(row) + heads.begin * value_dim;
  for (int head = 0; head < head_count; ++head) {
    for (int i = 0; i < value_dim; ++i) *output++ = state.sums[i][head] / state.totals[head];
  }
}

}  // namespace

void SparseAttentionKernel(const Batch& batch, const SparseAttentionOp& op, const Tensor& scratch,
                           ThreadPool& pool) {
  const SparseKeys keys(batch, op);
  const int64_t tokens = op.queries.rows;
  // More heads share the work of fetching a key, unless that leaves threads idle.
  const bool fills_threads = tokens * CeilDiv(op.heads, HeadLanes::kHeads) >= pool.size();
  const int64_t width = fills_threads ? HeadLanes::kHeads : kLogicalLanes;
  const int64_t groups = CeilDiv(op.heads, width);
  WithElementType(op.format().dtype, [&]<typename T>(T) {
    pool.Run(tokens * groups, [&](int64_t task, int thread) {
      const int64_t row = task / groups;
      const int64_t first = task % groups * width;
      AttendWithHeads<T>(op, keys, batch.tokens[row], row,
                         {first, std::min<int64_t>(first + width, op.heads)},
                         *scratch.row<HeadSums>(thread));
    });
  });
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(SparseAttentionKernel);

void SparseAttention(const Batch& batch, const SparseAttentionOp& op, const Tensor& scratch,
                     ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(SparseAttentionKernel)(batch, op, scratch, pool);
}

}  // namespace chorus::cpu
#endif
