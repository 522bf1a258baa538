// The CPU's layout for cached keys and values: tiles of 16 slots, each head's keys then its values.
//
// Keys are stored [dimension, slot], so that one lane holds one key's score. Values are stored
// [slot, dimension], so that one lane holds one dimension of the result. Neither needs a sum across
// lanes.
#pragma once

#include <cstdint>

#include "runtime/ops.h"

namespace chorus::cpu {

inline constexpr int kTileSlots = 16;

// Heads are padded to whole vectors.
inline int64_t PaddedHeadDim(int64_t head_dim) { return RoundUp(head_dim, 16); }

inline size_t KvBytes(const KvCacheView& cache, int64_t slots) {
  return RoundUp(slots, kTileSlots) * cache.heads * 2 * PaddedHeadDim(cache.head_dim) *
         SizeOf(cache.dtype);
}

template <typename T>
class KvLayout {
 public:
  explicit KvLayout(const KvCacheView& cache)
      : data_(reinterpret_cast<T*>(cache.data)),
        heads_(cache.heads),
        width_(PaddedHeadDim(cache.head_dim)) {}

  int64_t width() const { return width_; }

  // The key's dimensions follow every kTileSlots.
  T* Key(int64_t slot, int head) const { return Tile(slot, head) + slot % kTileSlots; }
  T* Value(int64_t slot, int head) const {
    return Tile(slot, head) + (kTileSlots + slot % kTileSlots) * width_;
  }

 private:
  T* Tile(int64_t slot, int head) const {
    return data_ + (slot / kTileSlots * heads_ + head) * 2 * kTileSlots * width_;
  }

  T* data_;
  int64_t heads_;
  int64_t width_;
};

}  // namespace chorus::cpu
