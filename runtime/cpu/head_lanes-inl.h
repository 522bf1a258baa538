// Scores a few cache entries for one token, with a lane for each head. So no sum crosses lanes, and
// a head's score depends on no other head. Included once for each target.
#if defined(CHORUS_RUNTIME_CPU_HEAD_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_HEAD_LANES_INL_H
#undef CHORUS_RUNTIME_CPU_HEAD_LANES_INL_H
#else
#define CHORUS_RUNTIME_CPU_HEAD_LANES_INL_H
#endif

#include <algorithm>

#include "runtime/cpu/query_tiles-inl.h"
#include "runtime/sparse_ops.h"

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

struct HeadLanes {
  static constexpr int kHeads = kMostIndexHeads;
  static constexpr int kKeys = 8 * kRegisterQueries;  // changing it changes the bytes

  // The heads lie side by side in `from`. Those that fill the last 16 lanes up are zero.
  void SetQueries(const float* from, int heads, int head_dim, float scale) {
    dim = head_dim;
    vectors = static_cast<int>(RoundUp(heads, kLogicalLanes)) / kLanes;
    for (int i = 0; i < dim; ++i) {
      for (int head = 0; head < heads; ++head) queries[i][head] = from[head * dim + i] * scale;
      std::fill(queries[i] + heads, queries[i] + vectors * kLanes, 0.0F);
    }
  }

  template <typename T>
  void SetKey(int key, const EntryTable& table, std::byte* entry) {
    if (table.cache().code != CodeType::kNone) {
      for (int i = 0; i < dim; ++i) keys[key][i] = Widen(Narrow<T>(table.CodedValue(entry, i)));
      return;
    }
    const T* values = reinterpret_cast<const T*>(entry);
    int i = 0;
    for (; i + kLanes <= dim; i += kLanes) hn::Store(LoadWide(values + i), kFloats, keys[key] + i);
    for (; i < dim; ++i) keys[key][i] = Widen(values[i]);
  }

  HWY_NOINLINE void Score(int count) {
    for (int key = 0; key < count; key += kRegisterQueries) {
      ForEachTileShape(std::min(kRegisterQueries, count - key), {0, vectors},
                       [&](auto rows, auto width, int64_t first) HWY_ATTR {
                         Vec sums[rows][width];
                         ForEachSum(sums, [](int, int, Vec& sum) HWY_ATTR { sum = Splat(0); });
                         const auto load = [&](int64_t i, int v) HWY_ATTR {
                           return LoadWide(queries[i] + (first + v) * kLanes);
                         };
                         Accumulate<rows, width, kMaxHeadDim>(keys[key], dim, load, sums);
                         ForEachSum(sums, [&](int row, int v, Vec& sum) HWY_ATTR {
                           hn::Store(sum, kFloats, scores[key + row] + (first + v) * kLanes);
                         });
                       });
    }
  }

  HWY_ALIGN_MAX float queries[kMaxHeadDim][kHeads];
  HWY_ALIGN_MAX float keys[kKeys][kMaxHeadDim];
  HWY_ALIGN_MAX float scores[kKeys][kHeads];
  int dim;
  int vectors;  // that the heads take
};

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
