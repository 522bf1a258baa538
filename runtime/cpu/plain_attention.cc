#include <array>
#include <cmath>
#include <limits>

#include "runtime/cpu/attention.h"
#include "runtime/cpu/element.h"
#include "runtime/cpu/kv_layout.h"

namespace chorus::cpu {
namespace {

template <typename T>
float KeyAt(const KvCacheView& cache, int64_t slot, int head, int dimension) {
  if (cache.code == CodeType::kNone)
    return Widen(KvLayout<T>(cache).Key(slot, head)[dimension * kTileSlots]);
  const KvLayout<uint8_t> coded(cache);
  const float scale = dimension < DimensionsScaledAsValue(cache) ? *coded.ValueScale(slot, head)
                                                                 : *coded.KeyScale(slot, head);
  return Widen(
      Narrow<T>(CacheValue(cache.code, coded.Key(slot, head)[dimension * kTileSlots], scale)));
}

template <typename T>
float ValueAt(const KvCacheView& cache, int64_t slot, int head, int dimension) {
  if (cache.kind == CacheKind::kLatents) return KeyAt<T>(cache, slot, head, dimension);
  if (cache.code == CodeType::kNone) return Widen(KvLayout<T>(cache).Value(slot, head)[dimension]);
  const KvLayout<uint8_t> coded(cache);
  return Widen(Narrow<T>(
      CacheValue(cache.code, coded.Value(slot, head)[dimension], *coded.ValueScale(slot, head))));
}

template <typename T>
void AttendOneHead(const Batch& batch, const AttentionOp& op, int64_t token, int head) {
  const KvCacheView cache = op.cache;
  const int dim = op.cache.head_dim;
  const int value_dim = op.cache.value_dim;
  const int kv_head = (head + op.head_offset) / op.heads_per_kv;
  const int32_t seat = batch.tokens[token].seat;
  const Range visible = VisiblePositions(batch.tokens[token].position, op.window);
  const float* query = op.qkv.row(token) + head * dim;
  const auto score = [&](int32_t position) {
    const int64_t slot = batch.CacheSlot(seat, position);
    float dot = 0;
    for (int i = 0; i < dim; ++i) dot += query[i] * KeyAt<T>(cache, slot, kv_head, i);
    return dot * op.scale;
  };

  // Scoring twice spares a buffer as long as the context.
  const float sink = op.sinks ? op.sinks.row(0)[head] : -std::numeric_limits<float>::infinity();
  float maximum = sink;
  for (int32_t at = visible.begin; at < visible.end; ++at) maximum = std::max(maximum, score(at));
  float total = op.sinks ? static_cast<float>(std::exp(double{sink - maximum})) : 0;
  std::array<float, kMaxHeadDim> sums{};
  for (int32_t at = visible.begin; at < visible.end; ++at) {
    const auto weight = static_cast<float>(std::exp(double{score(at) - maximum}));
    const int64_t slot = batch.CacheSlot(seat, at);
    total += weight;
    for (int i = 0; i < value_dim; ++i) sums[i] += weight * ValueAt<T>(cache, slot, kv_head, i);
  }
  for (int i = 0; i < value_dim; ++i) op.output.row(token)[head * value_dim + i] = sums[i] / total;
}

}  // namespace

void PlainAttention(const Batch& batch, const AttentionOp& op, ThreadPool& pool) {
  WithElementType(op.cache.dtype, [&]<typename T>(T) {
    pool.Run(op.qkv.rows * op.heads, [&](int64_t task, int) {
      AttendOneHead<T>(batch, op, task / op.heads, static_cast<int>(task % op.heads));
    });
  });
}

}  // namespace chorus::cpu
