// Finds one span of a sequence's cache as whole tiles of keys and values. Included for each target.
#if defined(CHORUS_RUNTIME_CPU_SPAN_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_SPAN_TILES_INL_H
#undef CHORUS_RUNTIME_CPU_SPAN_TILES_INL_H
#else
#define CHORUS_RUNTIME_CPU_SPAN_TILES_INL_H
#endif

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>

#include "runtime/cpu/attention.h"
#include "runtime/cpu/coded_cache-inl.h"
#include "runtime/cpu/kv_layout.h"
#include "runtime/cpu/query_tiles-inl.h"
#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

// Transposes a square whose rows have 16 bytes: a perfect shuffle for each bit of a row's index.
template <typename T>
HWY_INLINE void TransposeSquare(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  using Bits = hwy::MakeUnsigned<T>;
  constexpr int kSide = 16 / sizeof(T);
  const hn::Full128<Bits> tag;
  hn::Vec128<Bits> rows[kSide];
  CHORUS_UNROLL
  for (int i = 0; i < kSide; ++i) {
    rows[i] = hn::LoadU(tag, reinterpret_cast<const Bits*>(from + i * from_stride));
  }
  CHORUS_UNROLL
  for (int bit = 1; bit < kSide; bit *= 2) {
    hn::Vec128<Bits> shuffled[kSide];
    CHORUS_UNROLL
    for (int i = 0; i < kSide / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveLower(tag, rows[i], rows[kSide / 2 + i]);
      shuffled[2 * i + 1] = hn::InterleaveUpper(tag, rows[i], rows[kSide / 2 + i]);
    }
    CHORUS_UNROLL
    for (int i = 0; i < kSide; ++i) rows[i] = shuffled[i];
  }
  CHORUS_UNROLL
  for (int i = 0; i < kSide; ++i)
    hn::StoreU(rows[i], tag, reinterpret_cast<Bits*>(to + i * to_stride));
}

// Tiles are used where they lie if they can be. Blocks that aren't whole tiles are copied, an
// 8-bit cache is widened, and latents are turned from the keys' layout into the values'.
template <typename T>
class SpanTiles {
 public:
  static constexpr int64_t kLineValues = 64 / sizeof(T);

  // `copies` has room for a span's keys and values.
  SpanTiles(const Batch& batch, const KvCacheView& cache, int head, T* copies)
      : batch_(batch),
        view_(cache),
        cache_(cache),
        copies_(copies),
        head_(head),
        key_dim_(cache.head_dim),
        value_dim_(cache.value_dim),
        value_width_(PaddedHeadDim(cache.value_dim)),
        latents_(cache.kind == CacheKind::kLatents) {}

  int64_t value_width() const { return value_width_; }
  const T* keys(int64_t tile) const { return keys_[tile]; }      // [key_dim, slot]
  const T* values(int64_t tile) const { return values_[tile]; }  // [slot, value_width]

  // From a row of keys to values that are worth fetching with it. Latents have none.
  int64_t prefetch_offset() const { return latents_ ? 0 : kTileSlots * value_width_; }

  // Only to prefetch. With nothing to expect it gives memory that is in use, since each prefetch of
  // an untouched page would walk the page tables.
  const T* expected_keys(int64_t tile) const {
    return expected_keys_[tile] != nullptr ? expected_keys_[tile] : values_[tile];
  }

  // KeyLoader fetches the others as it goes.
  void FetchFirstKeys(Range positions) const {
    const int64_t end = std::min(positions.begin + kWideVectors * kLanes, positions.end);
    for (int64_t tile = positions.begin / kTileSlots; tile * kTileSlots < end; ++tile) {
      for (int64_t at = 0; at < kTileSlots * key_dim_; at += kLineValues)
        hwy::Prefetch(keys_[tile] + at);
    }
  }

  // Gives load(dimension, v), for kWidth vectors of keys from the `first` on. It also fetches their
  // values, and later keys up to the vector `end`.
  template <int kWidth>
  HWY_INLINE auto KeyLoader(int64_t first, int64_t end) const {
    const int64_t last_tile = (end - 1) * kLanes / kTileSlots;
    const int64_t values_offset = prefetch_offset();
    std::array<const T*, kWidth> keys;
    std::array<const T*, kWidth> coming;
    CHORUS_UNROLL
    for (int v = 0; v < kWidth; ++v) {
      const int64_t at = (first + v) * kLanes;
      keys[v] = keys_[at / kTileSlots] + at % kTileSlots;
      coming[v] = keys_[std::min(CeilDiv(at + kWidth * kLanes, kTileSlots), last_tile)];
    }
    return [=](int64_t i, int v) HWY_ATTR {
      if (v * kLanes % kTileSlots == 0) {
        hwy::Prefetch(coming[v] + i * kTileSlots);
        hwy::Prefetch(keys[v] + i * kTileSlots + values_offset);
      }
      return LoadWide(keys[v] + i * kTileSlots);
    };
  }

  // Gives load(i, v), for vector `first + v` of the value at `position + i`, in the same tile.
  // Memory would be idle, so it fetches the next sequence's keys.
  HWY_INLINE auto ValueLoader(int64_t position, int64_t first) const {
    const int64_t row = value_width_;
    const int64_t offset = position % kTileSlots * row + first * kLanes;
    const T* values = values_[position / kTileSlots] + offset;
    const T* coming = expected_keys(position / kTileSlots) + offset;
    return [=](int64_t i, int v) HWY_ATTR {
      if (v * kLanes * sizeof(T) % 64 == 0) hwy::Prefetch(coming + i * row + v * kLanes);
      return LoadWide(values + i * row + v * kLanes);
    };
  }

  // Notes where the first tiles of these positions lie, which a later span will read.
  void Expect(int32_t seat, Range positions) {
    if (view_.code != CodeType::kNone) return;
    for (int64_t tile = 0; tile < kSpan / kTileSlots; ++tile) {
      const int64_t first = positions.begin / kTileSlots * kTileSlots + tile * kTileSlots;
      // A block that is no whole tile may end, and be freed, between `first` and the window.
      const int64_t position = HasWholeTiles() ? first : std::max(first, positions.begin);
      expected_keys_[tile] =
          position < positions.end ? cache_.Key(batch_.CacheSlot(seat, position), head_) : nullptr;
    }
  }

  // Finds the tiles that hold `positions`, which count from the span's `start`.
  void Locate(int32_t seat, int64_t start, Range positions) {
    for (int64_t tile = positions.begin / kTileSlots; tile * kTileSlots < positions.end; ++tile) {
      const int64_t first = tile * kTileSlots;
      T* key_copy = copies_ + first * (key_dim_ + value_width_);
      T* value_copy = key_copy + kTileSlots * key_dim_;
      const int64_t end = std::min(first + kTileSlots, positions.end);
      const Range wanted{start + std::max(first, positions.begin), start + end};
      if (view_.code != CodeType::kNone) {
        WidenPositions(batch_, view_, seat, head_, wanted,
                       start + (end < positions.end ? end : first), key_copy);
        keys_[tile] = key_copy;
      } else if (HasWholeTiles()) {
        keys_[tile] = cache_.Key(batch_.CacheSlot(seat, start + first), head_);
      } else {
        Copy(seat, wanted, key_copy, value_copy);
        keys_[tile] = key_copy;
      }
      if (latents_) TurnIntoValues(keys_[tile], value_copy);
      values_[tile] = latents_ ? value_copy : keys_[tile] + kTileSlots * key_dim_;
    }
  }

 private:
  bool HasWholeTiles() const { return batch_.block_size % kTileSlots == 0; }

  // `positions` are a part of one tile. The other keys become zeros.
  void Copy(int32_t seat, Range positions, T* keys, T* values) const {
    std::fill_n(keys, kTileSlots * key_dim_, T{});
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      const int64_t at = position % kTileSlots;
      const int64_t slot = batch_.CacheSlot(seat, position);
      const T* key = cache_.Key(slot, head_);
      for (int i = 0; i < key_dim_; ++i) keys[i * kTileSlots + at] = key[i * kTileSlots];
      if (latents_) continue;
      std::copy_n(cache_.Value(slot, head_), value_width_, values + at * value_width_);
    }
  }

  HWY_NOINLINE void TurnIntoValues(const T* keys, T* values) const {
    constexpr int kSide = 16 / sizeof(T);
    const int64_t width = value_width_;
    const int64_t in_squares = value_dim_ / kSide * kSide;
    for (int64_t i = 0; i < in_squares; i += kSide) {
      for (int at = 0; at < kTileSlots; at += kSide) {
        TransposeSquare(keys + i * kTileSlots + at, kTileSlots, values + at * width + i, width);
      }
    }
    for (int64_t i = in_squares; i < width; ++i) {
      for (int at = 0; at < kTileSlots; ++at) {
        values[at * width + i] = i < value_dim_ ? keys[i * kTileSlots + at] : T{};
      }
    }
  }

  const T* keys_[kSpan / kTileSlots];
  const T* values_[kSpan / kTileSlots];
  const T* expected_keys_[kSpan / kTileSlots] = {};
  const Batch& batch_;
  const KvCacheView& view_;
  KvLayout<T> cache_;
  T* copies_;
  int head_;
  int key_dim_;
  int value_dim_;
  int64_t value_width_;
  bool latents_;
};

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
