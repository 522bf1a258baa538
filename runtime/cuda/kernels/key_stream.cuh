// Brings one sequence's keys and values from the cache to shared memory, a tile at a time.
#pragma once

#include "runtime/cuda/kernels/attention.cuh"
#include "runtime/cuda/kernels/codes.cuh"
#include "runtime/cuda/kernels/tile.cuh"

namespace chorus::cuda {

inline constexpr int kFlashWarps = 4;
inline constexpr int kFlashThreads = kFlashWarps * kWarpLanes;

// The slots of a warp's share of a tile. They are looked up one tile ahead of their copies.
template <typename Tiles, typename T = Tiles::Element>
class TileSlots {
 protected:
  static constexpr int kWarpKeys = Tiles::kKeys / kFlashWarps;

  __device__ TileSlots(const Attention<T>& op, int seat, int kv_head, int begin, int end)
      : op_(op), seat_(seat), kv_head_(kv_head), begin_(begin), end_(end) {
    LookUp(begin / Tiles::kKeys * Tiles::kKeys);
  }

  // Positions outside the range may never have been written. They get -1, and become zeros.
  __device__ __forceinline__ void LookUp(int first_key) {
    const int position = first_key + Warp() * kWarpKeys + Lane() % kWarpKeys;
    slot_ = position >= begin_ && position < end_ ? op_.seats.CacheSlot(seat_, position) : -1;
  }

  const Attention<T>& op_;
  int seat_;
  int kv_head_;
  int begin_;
  int end_;
  int slot_;
};

// For a 16-bit cache. One tile is copied while the one before it is used.
template <typename Tiles, typename T = Tiles::Element>
class KeyStream : TileSlots<Tiles> {
 public:
  using Shared = Tiles::Shared;

  __device__ __forceinline__ KeyStream(const Attention<T>& op, int seat, int kv_head, int begin,
                                       int end, Shared& shared)
      : TileSlots<Tiles>(op, seat, kv_head, begin, end) {
    Fetch(begin / Tiles::kKeys * Tiles::kKeys, shared);
  }

  // The whole block calls it for each tile in turn. Says which buffer holds the tile.
  __device__ __forceinline__ int Await(int first_key, Shared& shared) {
    WaitForCopies<0>();
    __syncthreads();  // this tile has landed, and the other buffer is free
    if (first_key + Tiles::kKeys < this->end_) Fetch(first_key + Tiles::kKeys, shared);
    return first_key / Tiles::kKeys % 2;
  }

 private:
  using TileSlots<Tiles>::kWarpKeys;
  using TileSlots<Tiles>::op_;

  __device__ __forceinline__ void Fetch(int first_key, Shared& shared) {
    const int buffer = first_key / Tiles::kKeys % 2;
    Copy(op_.Key(0, this->kv_head_), shared.keys[buffer]);
    if constexpr (requires { shared.values; }) {
      Copy(op_.StoredValue(0, this->kv_head_), shared.values[buffer]);
    }
    CommitCopies();
    this->LookUp(first_key + Tiles::kKeys);
  }

  template <int kDim>
  __device__ __forceinline__ void Copy(const T* in_first_slot, Tile<T, Tiles::kKeys, kDim>& tile) {
    // Enough lanes for a row, or 8 where that would leave some idle.
    constexpr int kChunks = kDim / kChunkValues;
    constexpr int kRowLanes = kWarpLanes % kChunks == 0 ? kChunks : 8;
#pragma unroll
    for (int first = 0; first < kWarpKeys; first += kWarpLanes / kRowLanes) {
      const int key = first + Lane() / kRowLanes;
      const int slot = __shfl_sync(kAllLanes, this->slot_, key);
      const T* from = in_first_slot + int64_t{max(slot, 0)} * op_.slot_size;
#pragma unroll
      for (int chunk = 0; chunk < kChunks; chunk += kRowLanes) {
        const int lane_chunk = Lane() % kRowLanes;
        if (kChunks % kRowLanes != 0 && chunk + lane_chunk >= kChunks) continue;
        CopyAsync(tile.At(Warp() * kWarpKeys + key, lane_chunk) + chunk * kChunkValues,
                  from + (chunk + lane_chunk) * kChunkValues, slot < 0 ? 0 : 16);
      }
    }
  }
};

// For an 8-bit cache. The codes of two tiles are copied while the one before them is used, which
// the block has widened into its only 16-bit buffer. That takes no more shared memory.
template <typename Tiles, typename T = Tiles::Element>
class CodedKeyStream : TileSlots<Tiles> {
  static constexpr bool kHasValues = requires(typename Tiles::Shared tiles) { tiles.values; };

  // Each key's codes are followed by its value's.
  struct alignas(16) Stage {
    uint8_t codes[Tiles::kKeys][Tiles::kDim + (kHasValues ? Tiles::kValueDim : 0)];
    float scales[Tiles::kKeys][kCacheScales];
  };

 public:
  struct Shared : Tiles::Shared {
    Stage stages[2];
  };

  __device__ __forceinline__ CodedKeyStream(const Attention<T>& op, int seat, int kv_head,
                                            int begin, int end, Shared& shared)
      : TileSlots<Tiles>(op, seat, kv_head, begin, end) {
#pragma unroll 1
    for (int tile = 0; tile < 2; ++tile)
      Fetch((begin / Tiles::kKeys + tile) * Tiles::kKeys, shared);
  }

  // As in KeyStream.
  __device__ __forceinline__ int Await(int first_key, Shared& shared) {
    WaitForCopies<1>();
    __syncthreads();  // this tile's codes have landed, and the 16-bit buffer is free
    const Stage& stage = shared.stages[first_key / Tiles::kKeys % 2];
    Widen<0>(stage, shared.keys[0]);
    if constexpr (kHasValues) Widen<Tiles::kDim>(stage, shared.values[0]);
    __syncthreads();  // the buffer is full, and the stage is free
    Fetch(first_key + 2 * Tiles::kKeys, shared);
    return 0;
  }

 private:
  using TileSlots<Tiles>::kWarpKeys;
  using TileSlots<Tiles>::op_;

  __device__ __forceinline__ void Fetch(int first_key, Shared& shared) {
    if (first_key < this->end_) {
      Stage& stage = shared.stages[first_key / Tiles::kKeys % 2];
      Copy<0, Tiles::kDim>(op_.coded.Key(0, this->kv_head_), stage);
      if constexpr (kHasValues) {
        Copy<Tiles::kDim, Tiles::kValueDim>(op_.coded.Value(0, this->kv_head_), stage);
      }
      if (Lane() < kWarpKeys) {
        CopyAhead<kCacheScales * sizeof(float)>(
            stage.scales[Warp() * kWarpKeys + Lane()],
            op_.coded.Scales(max(this->slot_, 0), this->kv_head_), /*zeros=*/this->slot_ < 0);
      }
      this->LookUp(first_key + Tiles::kKeys);
    }
    CommitCopies();  // also when empty, so that the waits count alike
  }

  template <int kFirst, int kDim>
  __device__ __forceinline__ void Copy(const uint8_t* in_first_slot, Stage& stage) {
    constexpr int kRowLanes = kWarpLanes % (kDim / 16) == 0 ? kDim / 16 : 4;
#pragma unroll 1
    for (int first = 0; first < kWarpKeys; first += kWarpLanes / kRowLanes) {
      const int key = first + Lane() / kRowLanes;
      const int slot = __shfl_sync(kAllLanes, this->slot_, key);
      const int lane_at = Lane() % kRowLanes * 16;
      const uint8_t* from = in_first_slot + int64_t{max(slot, 0)} * op_.coded.slot_bytes();
#pragma unroll
      for (int at = 0; at < kDim; at += kRowLanes * 16) {
        if (kDim % (kRowLanes * 16) != 0 && at + lane_at >= kDim) continue;
        CopyAsync(&stage.codes[Warp() * kWarpKeys + key][kFirst + at + lane_at],
                  from + at + lane_at, slot < 0 ? 0 : 16);
      }
    }
  }

  template <int kFirst, int kDim>
  __device__ __forceinline__ void Widen(const Stage& stage, Tile<T, Tiles::kKeys, kDim>& tile) {
    constexpr int kChunks = kDim / kChunkValues;
#pragma unroll 2
    for (unsigned item = threadIdx.x; item < Tiles::kKeys * kChunks; item += kFlashThreads) {
      const int key = item / kChunks;
      const int chunk = item % kChunks;
      const int at = kFirst + chunk * kChunkValues;
      const bool of_value = kHasValues ? kFirst > 0 : at < Tiles::kValueDim;
      *reinterpret_cast<uint4*>(tile.At(key, chunk)) = WidenCacheCodes<T>(
          op_.coded.code(), reinterpret_cast<const uint2&>(stage.codes[key][at]),
          stage.scales[key][of_value ? CodedCache::kValueScale : CodedCache::kKeyScale]);
    }
  }
};

}  // namespace chorus::cuda
