// Writes an 8-bit cache, and widens its tiles. Included once for each target.
#if defined(CHORUS_RUNTIME_CPU_CODED_CACHE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_CODED_CACHE_INL_H
#undef CHORUS_RUNTIME_CPU_CODED_CACHE_INL_H
#else
#define CHORUS_RUNTIME_CPU_CODED_CACHE_INL_H
#endif

#include <hwy/cache_control.h>

#include <algorithm>
#include <bit>
#include <span>

#include "runtime/cpu/codes-inl.h"
#include "runtime/cpu/kv_layout.h"

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

// Gives the scale. The codes lie `step` apart.
inline float WriteCacheCodes(CodeType code, std::span<const float> values, uint8_t* codes,
                             int64_t step) {
  const int64_t count = std::ssize(values);
  Integers most = hn::Zero(kIntegers);  // as bits, of which a NaN has the largest
  for (int64_t i = 0; i < count; i += kLanes)
    most = hn::Max(most, hn::BitCast(kIntegers, hn::Abs(LoadUpTo(&values[i], count - i))));
  const float scale = CacheScale(code, std::bit_cast<float>(hn::ReduceMax(kIntegers, most)));
  const float reciprocal = 1 / scale;
  for (int64_t i = 0; i < count; ++i) codes[i * step] = ToCacheCode(code, values[i], reciprocal);
  return scale;
}

// A latent has no `value`.
inline void WriteCodedSlot(const KvCacheView& cache, int64_t slot, int head,
                           std::span<const float> key, std::span<const float> value) {
  const KvLayout<uint8_t> layout(cache);
  const int latent = DimensionsScaledAsValue(cache);
  uint8_t* key_codes = layout.Key(slot, head);
  *layout.KeyScale(slot, head) =
      WriteCacheCodes(cache.code, key.subspan(latent), key_codes + latent * kTileSlots, kTileSlots);
  uint8_t* value_codes = layout.Value(slot, head);
  *layout.ValueScale(slot, head) =
      latent > 0 ? WriteCacheCodes(cache.code, key.first(latent), key_codes, kTileSlots)
                 : WriteCacheCodes(cache.code, value, value_codes, 1);
  std::fill(value_codes + value.size(), value_codes + PaddedHeadDim(std::ssize(value)), 0);
}

// Gives a tile of `cache` as a cache of T would hold it. Meanwhile it fetches the tile at `next`.
template <CodeType kCode, typename T>
HWY_NOINLINE void WidenTile(const KvCacheView& cache, int64_t slot, int head, const uint8_t* next,
                            T* to) {
  const KvLayout<uint8_t> layout(cache);
  const uint8_t* codes = layout.Key(slot, head);
  // Sixteen numbers, which are one dimension of the keys or a part of one value.
  const auto widen = [&](auto scales) HWY_ATTR {
    hwy::Prefetch(next);
    CHORUS_UNROLL
    for (int i = 0; i < kTileSlots; i += kLanes) {
      const Integers loaded = LoadIntegers<int8_t>(codes + i);
      const Vec values = kCode == CodeType::kFp8 ? Fp8Values(hn::ShiftLeft<24>(loaded))
                                                 : hn::ConvertTo(kFloats, loaded);
      StoreNarrow(hn::Mul(values, scales(i)), to + i);
    }
    next += kTileSlots;
    codes += kTileSlots;
    to += kTileSlots;
  };
  const float* key_scales = layout.KeyScale(slot, head);
  const float* value_scales = layout.ValueScale(slot, head);
  const int key_dim = cache.head_dim;
  const int latent = DimensionsScaledAsValue(cache);
  for (int dimension = 0; dimension < key_dim; ++dimension) {
    const float* scales = dimension < latent ? value_scales : key_scales;
    widen([&](int i) HWY_ATTR { return LoadWide(scales + i); });
  }
  const int64_t width = PaddedHeadDim(cache.stored_value_dim());
  for (int at = 0; at < kTileSlots; ++at) {
    const Vec scale = Splat(value_scales[at]);
    for (int64_t i = 0; i < width; i += kTileSlots) widen([&](int) HWY_ATTR { return scale; });
  }
}

// The same for a sequence's `positions` within one tile, wherever they lie.
template <typename T>
HWY_NOINLINE void WidenPositions(const Batch& batch, KvCacheView cache, int32_t seat, int head,
                                 Range positions, int64_t next_position, T* to) {
  const auto widen =
      cache.code == CodeType::kFp8 ? WidenTile<CodeType::kFp8, T> : WidenTile<CodeType::kInt8, T>;
  const KvLayout<uint8_t> layout(cache);
  if (batch.block_size % kTileSlots == 0) {
    return widen(cache, batch.CacheSlot(seat, positions.begin / kTileSlots * kTileSlots), head,
                 layout.Key(batch.CacheSlot(seat, next_position), head), to);
  }
  HWY_ALIGN std::byte tile[kTileSlots * (2 * kMaxHeadDim + kCacheScales * sizeof(float))];
  std::fill_n(tile, kTileSlots * SlotBytes(cache), std::byte{0});
  cache.data = tile;
  const KvLayout<uint8_t> copy(cache);
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    const int64_t at = position % kTileSlots;
    const int64_t slot = batch.CacheSlot(seat, position);
    for (int i = 0; i < cache.head_dim; ++i)
      copy.Key(at, 0)[i * kTileSlots] = layout.Key(slot, head)[i * kTileSlots];
    std::copy_n(layout.Value(slot, head), cache.stored_value_dim(), copy.Value(at, 0));
    *copy.KeyScale(at, 0) = *layout.KeyScale(slot, head);
    *copy.ValueScale(at, 0) = *layout.ValueScale(slot, head);
  }
  widen(cache, 0, 0, copy.Key(0, 0), to);
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
