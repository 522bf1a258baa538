// What the attention kernels share: an AttentionOp with its types, and the cache's layout.
#pragma once

#include "runtime/cuda/kernels/coded_cache.h"
#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/ops.h"

namespace chorus::cuda {

// The maximum score before any key. It is finite, so that differences of maxima are never NaN.
inline constexpr float kNoScore = -1e30F;

template <typename T>
struct Attention {
  Attention(const Batch& batch, const AttentionOp& op)
      : seats(batch),
        tokens(batch.tokens.data()),
        qkv(op.qkv),
        output(op.output),
        cache(reinterpret_cast<T*>(op.cache.data)),
        coded(op.cache),
        sinks(op.sinks.row(0)),
        heads(op.heads),
        kv_heads(op.cache.heads),
        heads_per_kv(op.heads_per_kv),
        head_offset(op.head_offset),
        head_dim(op.cache.head_dim),
        value_dim(op.cache.value_dim),
        slot_size(static_cast<int>(SlotStep(op.cache, sizeof(T)))),
        latents(op.cache.kind == CacheKind::kLatents),
        window(op.window),
        scale(op.scale) {}

  // A slot of the cache holds each head's key, and then each head's value unless they are latents.
  __device__ T* Key(int64_t slot, int kv_head) const {
    return cache + slot * slot_size + kv_head * head_dim;
  }
  __device__ T* StoredValue(int64_t slot, int kv_head) const {
    return Key(slot, kv_heads) + kv_head * value_dim;
  }
  __device__ T* Value(int64_t slot, int kv_head) const {
    return latents ? Key(slot, kv_head) : StoredValue(slot, kv_head);
  }

  __device__ bool is_coded() const { return coded.code() != CodeType::kNone; }

  __device__ int FirstVisible(int position) const {
    return window > 0 ? max(position + 1 - window, 0) : 0;
  }

  SeatState seats;
  const PlannedToken* tokens;
  Rows<T> qkv;
  Rows<T> output;
  T* cache;
  CodedCache coded;    // the same memory, if it holds 8-bit codes
  const float* sinks;  // may be null
  int heads;
  int kv_heads;
  int heads_per_kv;
  int head_offset;
  int head_dim;
  int value_dim;
  int slot_size;  // from one slot to the next
  bool latents;
  int window;
  float scale;
};

}  // namespace chorus::cuda
