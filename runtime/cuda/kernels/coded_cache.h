// The layout of a KV cache on a GPU, above all of an 8-bit one.
#pragma once

#include <cstdint>

#include "runtime/cache_codes.h"
#include "runtime/ops.h"

namespace chorus::cuda {

// In a cache without codes, how many values lie from the start of one slot to that of the next.
constexpr int64_t SlotStep(const KvCacheView& cache, int64_t value_bytes) {
  const int64_t values = int64_t{cache.heads} * (cache.head_dim + cache.stored_value_dim());
  return cache.StrideOr(values * value_bytes) / value_bytes;
}

// A slot holds each head's key, then each head's value unless they are latents, and then each
// head's two scales. It starts at a multiple of 16 bytes.
class CodedCache {
 public:
  static constexpr int kKeyScale = 0;  // in a latent, that of the rotated end
  static constexpr int kValueScale = 1;

  explicit CodedCache(const KvCacheView& cache)
      : data_(reinterpret_cast<uint8_t*>(cache.data)),
        code_(cache.code),
        latents_(cache.kind == CacheKind::kLatents),
        head_dim_(cache.head_dim),
        value_dim_(cache.value_dim),
        values_at_(cache.heads * cache.head_dim),
        scales_at_(static_cast<int>(
            RoundUp(values_at_ + cache.heads * cache.stored_value_dim(), kHeadScaleBytes))),
        slot_bytes_(static_cast<int>(
            cache.StrideOr(RoundUp(scales_at_ + cache.heads * kHeadScaleBytes, 16)))) {}

  constexpr CodeType code() const { return code_; }  // kNone if the cache is not of this kind
  constexpr int slot_bytes() const { return slot_bytes_; }  // from one slot to the next

  constexpr uint8_t* Key(int64_t slot, int head) const { return Slot(slot) + head * head_dim_; }
  constexpr uint8_t* Value(int64_t slot, int head) const {
    return latents_ ? Key(slot, head) : Slot(slot) + values_at_ + head * value_dim_;
  }
  constexpr float* Scales(int64_t slot, int head) const {
    void* scales = Slot(slot) + scales_at_;
    return static_cast<float*>(scales) + head * kCacheScales;
  }

  // Neither is yet rounded to the cache's dtype.
  constexpr float KeyAt(int64_t slot, int head, int dim) const {
    const int scale = latents_ && dim < value_dim_ ? kValueScale : kKeyScale;
    return CacheValue(code_, Key(slot, head)[dim], Scales(slot, head)[scale]);
  }
  constexpr float ValueAt(int64_t slot, int head, int dim) const {
    return CacheValue(code_, Value(slot, head)[dim], Scales(slot, head)[kValueScale]);
  }

 private:
  static constexpr int kHeadScaleBytes = kCacheScales * sizeof(float);

  constexpr uint8_t* Slot(int64_t slot) const { return data_ + slot * slot_bytes_; }

  uint8_t* data_;
  CodeType code_;
  bool latents_;
  int head_dim_;
  int value_dim_;
  int values_at_;
  int scales_at_;
  int slot_bytes_;
};

}  // namespace chorus::cuda
