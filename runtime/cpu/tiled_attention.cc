#include <algorithm>

#include "runtime/cpu/attention.h"
#include "runtime/cpu/kv_layout.h"
#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/tiled_attention.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/float_span-inl.h"
#include "runtime/cpu/pair_span-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

// The start of a thread's scratch. Copies of a span's tiles follow it.
template <typename Kernel>
struct GroupRows {
  float results[Kernel::kGroupQueries][kMaxHeadDim];  // of the spans so far
  Kernel::Rows of_kernel;
};

// Queries that read the same key head: those of one sequence, or of several that share spans.
template <typename Kernel>
class QueryGroup {
 public:
  QueryGroup(const Batch& batch, const AttentionOp& op, int kv_head, GroupRows<Kernel>* scratch)
      : rows_(*scratch),
        span_(batch, op.cache, kv_head, reinterpret_cast<Kernel::Element*>(scratch + 1)),
        kernel_(op, span_, scratch->of_kernel),
        batch_(batch),
        op_(op),
        value_dim_(op.cache.value_dim) {}

  void Add(int64_t token, int head) {
    const PlannedToken& planned = batch_.tokens[token];
    const bool same_seat = count_ > 0 && planned.seat == seats_[count_ - 1];
    const int32_t shared_spans = same_seat ? INT32_MAX : planned.shared_spans;
    if (count_ > 0 && shared_spans == 0)
      span_.Expect(planned.seat, VisiblePositions(planned.position, op_.window));
    if (count_ == kGroupQueries || shared_spans == 0) Flush();
    seats_[count_] = planned.seat;
    shared_spans_[count_] = shared_spans;
    positions_[count_] = planned.position;
    heads_[count_] = head;
    outputs_[count_] = op_.output.row(token) + head * value_dim_;
    kernel_.SetQuery(count_, op_.qkv.row(token) + head * op_.cache.head_dim);
    ++count_;
  }

  void Flush() {
    if (count_ == 0) return;
    const auto [earliest, latest] = std::minmax_element(positions_, positions_ + count_);
    const Range all{VisiblePositions(*earliest, op_.window).begin, *latest + 1};
    for (int64_t span = all.begin / kSpan; span * kSpan < all.end; ++span) {
      for (int first = 0, end = 1; first < count_; first = end++) {
        while (end < count_ && shared_spans_[end] > span) ++end;
        AttendToSpan(span * kSpan, {first, end});
      }
    }
    for (int q = 0; q < count_; ++q) {
      if (op_.sinks) {  // like a last span with one key, whose value is 0
        Merge(q, /*first_span=*/false, op_.sinks.row(0)[heads_[q]], /*total=*/1,
              [](int) HWY_ATTR { return hn::Zero(kFloats); });
      }
      for (int i = 0; i < value_dim_; i += kLanes) {
        StoreUpTo(hn::Div(LoadWide(rows_.results[q] + i), Splat(totals_[q])), outputs_[q] + i,
                  value_dim_ - i);
      }
    }
    count_ = 0;
  }

 private:
  static constexpr int kGroupQueries = Kernel::kGroupQueries;

  Range Visible(int64_t query) const { return VisiblePositions(positions_[query], op_.window); }

  // The queries' sequences all have the same keys there.
  void AttendToSpan(int64_t start, Range queries) {
    const std::span seen(seen_, queries.size());
    for (int64_t q = 0; q < queries.size(); ++q) {
      const Range visible = Visible(queries.begin + q);
      seen[q] = {std::clamp<int64_t>(visible.begin - start, 0, kSpan),
                 std::clamp<int64_t>(visible.end - start, 0, kSpan)};
    }
    const Range positions = SeenByAny(seen);
    if (positions.size() <= 0) return;
    // Under a window, only the earliest query's sequence is sure to have all those blocks still.
    const int32_t* earliest =
        std::min_element(positions_ + queries.begin, positions_ + queries.end);
    span_.Locate(seats_[earliest - positions_], start, positions);
    kernel_.Attend(static_cast<int>(queries.begin), seen,
                   [&](int q, float maximum, float total, auto result)
                       HWY_ATTR { Merge(q, Visible(q).begin >= start, maximum, total, result); });
  }

  template <typename Load>
  void Merge(int q, bool first_span, float maximum, float total, Load span_result) {
    float* result = rows_.results[q];
    if (first_span) {
      for (int i = 0; i < value_dim_; i += kLanes) hn::Store(span_result(i), kFloats, result + i);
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
    for (int i = 0; i < value_dim_; i += kLanes) {
      hn::Store(combine(LoadWide(result + i), span_result(i)), kFloats, result + i);
    }
    maxima_[q] = merged;
    totals_[q] = hn::GetLane(combine(Splat(totals_[q]), Splat(total)));
  }

  float maxima_[kGroupQueries];
  float totals_[kGroupQueries];
  int32_t positions_[kGroupQueries];
  int32_t seats_[kGroupQueries];
  int32_t shared_spans_[kGroupQueries];  // with the query before
  int heads_[kGroupQueries];
  float* outputs_[kGroupQueries];
  Range seen_[kGroupQueries];
  GroupRows<Kernel>& rows_;
  SpanTiles<typename Kernel::Element> span_;
  Kernel kernel_;
  const Batch& batch_;
  const AttentionOp& op_;
  int value_dim_;
  int count_ = 0;
};

// Runs are short enough to keep all threads busy to the end, and longer where they share spans.
template <typename Kernel>
void CutIntoRuns(std::span<const PlannedToken> tokens, const AttentionOp& op, int threads,
                 std::vector<int32_t>& starts) {
  constexpr int64_t kTile = Kernel::kTileQueries;
  const auto length_for = [&](int64_t tasks_per_thread) {
    const int64_t length = std::min<int64_t>(
        std::ssize(tokens) * op.cache.heads / (tasks_per_thread * threads), Kernel::kGroupQueries);
    // Runs of kTile tokens fill their tiles for any group size.
    return length >= kTile ? length / kTile * kTile : length;
  };
  const int64_t usual = std::min(length_for(8), Kernel::UsualRunTokens(op));
  const int64_t longest = length_for(2);
  starts.clear();
  for (int32_t at = 0; at < std::ssize(tokens); ++at) {
    const int64_t limit = tokens[at].shared_spans > 0 ? longest : usual;
    if (at == 0 || at - starts.back() >= limit) starts.push_back(at);
  }
  starts.push_back(static_cast<int32_t>(tokens.size()));
}

template <typename Kernel>
void AttendWith(const Batch& batch, const AttentionOp& op, AttentionScratch& scratch,
                ThreadPool& pool) {
  const int64_t kv_heads = op.cache.heads;
  CutIntoRuns<Kernel>(batch.tokens.first(op.qkv.rows), op, pool.size(), scratch.run_starts);
  const int64_t runs = std::ssize(scratch.run_starts) - 1;
  // Threads that would have no task take a part of a key head's query heads.
  const int64_t parts =
      std::min(CeilDiv(pool.size(), std::max<int64_t>(runs * kv_heads, 1)),
               CeilDiv(std::min(op.heads, op.heads_per_kv), Kernel::kTileQueries));
  pool.Run(runs * kv_heads * parts, [&](int64_t task, int thread) HWY_ATTR {
    const int kv_head = static_cast<int>(task / parts % kv_heads);
    const int32_t* starts = &scratch.run_starts[task / parts / kv_heads];
    const int group_start = kv_head * op.heads_per_kv - op.head_offset;
    const Range heads{std::max(group_start, 0), std::min(group_start + op.heads_per_kv, op.heads)};
    const Range part = Share(heads.size(), task % parts, parts);
    QueryGroup<Kernel> group(batch, op, kv_head, scratch.rows.row<GroupRows<Kernel>>(thread));
    for (int64_t token = starts[0]; token < starts[1]; ++token) {
      for (int64_t i = part.begin; i < part.end; ++i) group.Add(token, heads.begin + i);
    }
    group.Flush();
  });
}

}  // namespace

void TiledAttentionKernel(const Batch& batch, const AttentionOp& op, AttentionScratch& scratch,
                          ThreadPool& pool) {
  WithProductType(op.cache.dtype, scratch.bf16_products, [&]<typename T>(T) {
    AttendWith<std::conditional_t<kIsPair<T>, PairSpan<T>, FloatSpan<T>>>(batch, op, scratch, pool);
  });
}

int64_t GroupRowsFloats() {
  return std::max(sizeof(GroupRows<FloatSpan<float>>), sizeof(GroupRows<PairSpan<BF16Pair>>)) /
         sizeof(float);
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(TiledAttentionKernel);

void TiledAttention(const Batch& batch, const AttentionOp& op, AttentionScratch& scratch,
                    ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(TiledAttentionKernel)(batch, op, scratch, pool);
}

int64_t TiledAttentionScratchFloats(int64_t head_dim) {
  return HWY_STATIC_DISPATCH(GroupRowsFloats)() + 2 * kSpan * PaddedHeadDim(head_dim);
}

}  // namespace chorus::cpu
#endif
