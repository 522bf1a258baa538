// The indexer: scores the entries that each token can see, and lists the best.
#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#include "runtime/cpu/sparse.h"
#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/choose_entries.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/head_lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

static_assert(sizeof(HeadLanes) <= kSparseScratchFloats * sizeof(float));

constexpr int64_t kEntriesPerTask = int64_t{32} * HeadLanes::kKeys;

template <typename T>
void ScoreEntries(const ChooseEntriesOp& op, const EntryTable& table, int64_t token, int32_t seat,
                  Range entries, HeadLanes& lanes, float* scores) {
  const int heads = op.heads();
  const float* weights = op.head_weights.row(token);
  lanes.SetQueries(op.queries.row(token), heads, op.keys.dim, 1);
  for (int64_t first = entries.begin; first < entries.end; first += HeadLanes::kKeys) {
    const auto count = static_cast<int>(std::min<int64_t>(HeadLanes::kKeys, entries.end - first));
    for (int key = 0; key < count; ++key)
      lanes.SetKey<T>(key, table, table.At(seat, static_cast<int32_t>(first + key)));
    lanes.Score(count);
    for (int key = 0; key < count; ++key) {
      scores[first + key] = OrderedSum(heads, [&](int64_t head, Vec sum) HWY_ATTR {
        const Vec score = hn::ZeroIfNegative(LoadWide(lanes.scores[key] + head));
        return hn::MulAdd(score, LoadUpTo(weights + head, heads - head), sum);
      });
    }
  }
}

// Each pass settles one byte of the rank of the last score that is chosen.
void ListBest(std::span<const float> scores, int count, int32_t* chosen) {
  uint32_t cut = 0;
  int ties = count;  // how many are still to be chosen among those that begin like `cut`
  for (int shift = 24; shift >= 0; shift -= 8) {
    std::array<int, 256> counts{};
    for (const float score : scores) {
      const uint32_t digit = (RankOfScore(score) ^ cut) >> shift;
      if (digit < counts.size()) ++counts[digit];
    }
    uint32_t digit = counts.size() - 1;
    for (; counts[digit] < ties; --digit) ties -= counts[digit];
    cut |= digit << shift;
  }
  for (size_t entry = 0; entry < scores.size(); ++entry) {
    const uint32_t rank = RankOfScore(scores[entry]);
    if (rank > cut || (rank == cut && ties-- > 0)) *chosen++ = static_cast<int32_t>(entry);
  }
}

}  // namespace

void ChooseEntriesKernel(const Batch& batch, const ChooseEntriesOp& op, const Tensor& scratch,
                         ThreadPool& pool) {
  const EntryTable table(batch, op.keys);
  const auto visible = [&](int64_t token) {
    return op.keys.EntriesAt(batch.tokens[token].position);
  };
  for (int64_t first = 0; first < op.queries.rows; first += op.scores.rows) {
    const int64_t rows = std::min(op.scores.rows, op.queries.rows - first);
    int64_t pieces = 0;
    for (int64_t row = 0; row < rows; ++row)
      pieces = std::max(pieces, CeilDiv(visible(first + row), kEntriesPerTask));

    WithElementType(op.keys.dtype, [&]<typename T>(T) {
      pool.Run(rows * pieces, [&](int64_t task, int thread) {
        const int64_t row = task / pieces;
        const int64_t token = first + row;
        Range entries = Range{0, kEntriesPerTask} + task % pieces * kEntriesPerTask;
        entries.end = std::min<int64_t>(entries.end, visible(token));
        if (visible(token) <= op.count || entries.size() <= 0) return;
        ScoreEntries<T>(op, table, token, batch.tokens[token].seat, entries,
                        *scratch.row<HeadLanes>(thread), op.scores.row(row));
      });
    });
    pool.Run(rows, [&](int64_t row, int) {
      const int entries = visible(first + row);
      auto* chosen = op.chosen.row<int32_t>(first + row);
      if (entries <= op.count) return std::iota(chosen, chosen + entries, 0);
      ListBest(std::span(op.scores.row(row), entries), op.count, chosen);
    });
  }
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(ChooseEntriesKernel);

void ChooseEntries(const Batch& batch, const ChooseEntriesOp& op, const Tensor& scratch,
                   ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(ChooseEntriesKernel)(batch, op, scratch, pool);
}

}  // namespace chorus::cpu
#endif
