// The CPU's layout for cached keys and values: tiles of 16 slots, each head's keys then its values.
//
// Keys are stored [dimension, slot], so that one lane holds one key's score. Values are stored
// [slot, dimension], so that one lane holds one dimension of the result. Neither needs a sum across
// lanes. Latents are stored as keys alone. In an 8-bit cache, each head of a tile ends with its
// slots' scales: those of the keys, and then those of the values.
#pragma once

#include <cstdint>

#include "runtime/cache_codes.h"
#include "runtime/ops.h"

namespace chorus::cpu {

inline constexpr int kTileSlots = 16;

// Values are padded to whole vectors.
inline int64_t PaddedHeadDim(int64_t head_dim) { return RoundUp(head_dim, 16); }

// What one head takes for one slot.
inline int64_t SlotBytes(const KvCacheView& cache) {
  const int64_t numbers = cache.head_dim + PaddedHeadDim(cache.stored_value_dim());
  if (cache.code != CodeType::kNone) return numbers + kCacheScales * int64_t{sizeof(float)};
  return numbers * static_cast<int64_t>(SizeOf(cache.dtype));
}

inline size_t KvBytes(const KvCacheView& cache, int64_t slots) {
  return RoundUp(slots, kTileSlots) * cache.heads * SlotBytes(cache);
}

// A latent's first dimensions are its value, and take the value's scale.
inline int DimensionsScaledAsValue(const KvCacheView& cache) {
  return cache.kind == CacheKind::kLatents ? cache.value_dim : 0;
}

// T is uint8_t for an 8-bit cache.
template <typename T>
class KvLayout {
 public:
  explicit KvLayout(const KvCacheView& cache)
      : data_(reinterpret_cast<T*>(cache.data)),
        key_dim_(cache.head_dim),
        value_width_(PaddedHeadDim(cache.stored_value_dim())),
        tile_size_(kTileSlots * SlotBytes(cache) / int64_t{sizeof(T)}),
        tile_stride_(kTileSlots * cache.StrideOr(cache.heads * SlotBytes(cache)) /
                     int64_t{sizeof(T)}) {}

  // The key's dimensions follow every kTileSlots.
  T* Key(int64_t slot, int head) const { return Tile(slot, head) + slot % kTileSlots; }
  T* Value(int64_t slot, int head) const {
    return Tile(slot, head) + kTileSlots * key_dim_ + slot % kTileSlots * value_width_;
  }
  // Of an 8-bit cache.
  float* KeyScale(int64_t slot, int head) const {
    return reinterpret_cast<float*>(Tile(slot, head) + kTileSlots * (key_dim_ + value_width_)) +
           slot % kTileSlots;
  }
  float* ValueScale(int64_t slot, int head) const { return KeyScale(slot, head) + kTileSlots; }

 private:
  T* Tile(int64_t slot, int head) const {
    return data_ + slot / kTileSlots * tile_stride_ + head * tile_size_;
  }

  T* data_;
  int64_t key_dim_;
  int64_t value_width_;
  int64_t tile_size_;  // of one head
  int64_t tile_stride_;
};

}  // namespace chorus::cpu
