// How one warp of the decode kernel fetches a tile of keys and values, and multiplies by them.
#pragma once

#include <algorithm>

#include "runtime/cuda/kernels/codes.cuh"
#include "runtime/cuda/kernels/online_softmax.cuh"

namespace chorus::cuda::decode {

using Element = __nv_bfloat16;

// How many query heads may share a key head. They are the columns of one tensor-core product.
inline constexpr int kMostHeads = 8;

// Tensor cores see a warp as 8 quads of 4 lanes.
__device__ __forceinline__ int Quad() { return Lane() / 4; }
__device__ __forceinline__ int InQuad() { return Lane() % 4; }

// Element `low` of `first` and element `high` of `second` as a pair. Codes stay unscaled, so they
// are exact in bf16.
template <CodeType kCode>
__device__ __forceinline__ uint32_t PairFrom(uint32_t first, int low, uint32_t second, int high) {
  if constexpr (kCode == CodeType::kNone) {
    return __byte_perm(first, second, 0x5410 + 0x0022 * low + 0x2200 * high);
  } else {
    return WidenCodePair<kCode>(SignExtendBytes(first, low, second, high));
  }
}

template <CodeType code, int dim>
struct Tiling {
  static constexpr CodeType kCode = code;
  static constexpr bool kCoded = code != CodeType::kNone;
  static constexpr int kDim = dim;
  static constexpr int kWordDims = kCoded ? 4 : 2;
  static constexpr int kWords = dim / kWordDims;  // of a key or a value
  static constexpr int kKeys = kWords > 16 ? 16 : 32;
  static constexpr int kFours = kKeys / 4;
  // A block's stages take at most 64 KiB, so that three fit on a multiprocessor of an H100.
  static constexpr int kStages = kWords > 32 ? 2 : 3;
  static constexpr int kWarps = kWords > 64 ? 2 : 4;
  // Eight lanes load a vector, a whole cache line at a time if it has that much. Loads of half a
  // line get 7% less from an H100's memory.
  static constexpr int kLoadWords = std::min(kWords / 8, 4);
  static constexpr int kLoads = kWords / 8 / kLoadWords;
  static constexpr int kLoadDims = kLoadWords * kWordDims;
  static constexpr int kLaneDims = dim / 8;

  // The `index`-th dimension of the lane that has this place among the eight.
  __device__ __forceinline__ static int DimOf(int place, int index) {
    return (index / kLoadDims * 8 + place) * kLoadDims + index % kLoadDims;
  }

  using Four = Chunk<uint32_t, kLoadWords>[kLoads][kWarpLanes];  // keys, or values
  static_assert(CodedCache::kKeyScale == 0 && CodedCache::kValueScale == 1);
  struct Stage {
    Four keys[kFours];
    Four values[kFours];
    float2 scales[kKeys];
  };
  // What a warp has found for each head. The padding spreads the rows over the banks.
  struct Results {
    float sums[kMostHeads][dim + 2];
    Softmax softmax[kMostHeads];
  };
  struct Shared {
    Chunk<uint32_t> queries[kLaneDims / 4][kWarpLanes];  // as tensor cores take them
    Stage stages[kWarps][kStages];

    __device__ __forceinline__ Results& ResultsOf(int warp) { return Reuse<Results>(stages[warp]); }
  };
};

// Where one key head's vectors lie in the cache.
struct HeadInCache {
  const uint8_t* key;  // in the first slot
  const uint8_t* value;
  const uint8_t* scales;
  int slot_bytes;

  __device__ __forceinline__ int64_t Offset(int slot) const { return int64_t{slot} * slot_bytes; }
};

// A lane's part of a key or a value.
template <typename Tiles>
class VectorPart {
 public:
  // Eight adjacent lanes copy each of four vectors.
  __device__ __forceinline__ static void Fetch(typename Tiles::Four& staged,
                                               const uint8_t* vector) {
    constexpr int kBytes = sizeof(staged[0][0]);
#pragma unroll
    for (int i = 0; i < Tiles::kLoads; ++i) {
      const uint8_t* from = vector + (8 * i + Lane() % 8) * kBytes;
      void* to = &staged[i][IndexOf(Lane() / 8, Lane() % 8)];
      if constexpr (kBytes == 16) {
        CopyAsync(to, from, kBytes);
      } else {
        CopyAhead<kBytes>(to, from);
      }
    }
  }

  // Takes the words of one of the four vectors that the lane with that `place` copied as its
  // `load`.
  __device__ __forceinline__ void Read(const typename Tiles::Four& staged, int load, int vector,
                                       int place) {
    words_ = staged[load][IndexOf(vector, place)];
  }

  // Dimension `low` of those words, and dimension `high` of the other's.
  __device__ __forceinline__ uint32_t PairWith(int low, const VectorPart& other, int high) const {
    constexpr int kDims = Tiles::kWordDims;
    return PairFrom<Tiles::kCode>(words_.values[low / kDims], low % kDims,
                                  other.words_.values[high / kDims], high % kDims);
  }
  __device__ __forceinline__ uint32_t Pair(int low) const {
    return Tiles::kCoded ? PairWith(low, *this, low + 1) : words_.values[low / Tiles::kWordDims];
  }

 private:
  // Places are permuted, so that two of each vector cover all banks.
  __device__ __forceinline__ static int IndexOf(int vector, int place) {
    return 8 * vector + (place ^ 2 * vector);
  }

  Chunk<uint32_t, Tiles::kLoadWords> words_;
};

// A tile's keys come in fours. A lane gets the scores of head Quad(), for one key in each four, and
// has the values of those keys.
__device__ __forceinline__ int ScoredKey(int four) { return 4 * four + InQuad(); }

// Lane i gives the slot of key i.
template <typename Tiles>
__device__ __forceinline__ void FetchTile(const HeadInCache& head, int slot,
                                          typename Tiles::Stage& stage) {
#pragma unroll
  for (int four = 0; four < Tiles::kFours; ++four) {
    const int of_key = __shfl_sync(kAllLanes, slot, 4 * four + Lane() / 8);
    VectorPart<Tiles>::Fetch(stage.keys[four], head.key + head.Offset(of_key));
    VectorPart<Tiles>::Fetch(stage.values[four], head.value + head.Offset(of_key));
  }
  if (Tiles::kCoded && Lane() < Tiles::kKeys)
    CopyAhead<sizeof(float2)>(&stage.scales[Lane()], head.scales + head.Offset(slot));
}

// Two quads have a key, so it takes two columns of queries x keys, each with half of its
// dimensions. The queries' upper eight rows have the first half, and the lower eight the second.
// The whole block calls it. `query` is that of head Quad().
template <typename Tiles>
__device__ __forceinline__ void StageQueries(const Element* query, typename Tiles::Shared& shared) {
#pragma unroll
  for (int i = Warp(); i < Tiles::kLaneDims / 4; i += Tiles::kWarps) {
    const auto half = [&](int place) {
      return *reinterpret_cast<const uint2*>(query + Tiles::DimOf(place, 4 * i));
    };
    const uint2 upper = half(InQuad());
    const uint2 lower = half(4 + InQuad());
    shared.queries[i][Lane()] = {{upper.x, lower.x, upper.y, lower.y}};
  }
}

template <typename Tiles>
__device__ __forceinline__ void ScoreKeys(const typename Tiles::Shared& shared,
                                          const typename Tiles::Stage& stage,
                                          float (&scores)[Tiles::kFours]) {
  float sums[Tiles::kFours][4] = {};
#pragma unroll
  for (int load = 0; load < Tiles::kLoads; ++load) {
    VectorPart<Tiles> keys[Tiles::kFours];
#pragma unroll
    for (int four = 0; four < Tiles::kFours; ++four)
      keys[four].Read(stage.keys[four], load, Lane() / 8, Lane() % 8);
#pragma unroll
    for (int dim = 0; dim < Tiles::kLoadDims; dim += 4) {
      const Chunk<uint32_t> queries = shared.queries[(load * Tiles::kLoadDims + dim) / 4][Lane()];
#pragma unroll
      for (int four = 0; four < Tiles::kFours; ++four) {
        MultiplyAccumulate<Element>(sums[four], queries.values, keys[four].Pair(dim),
                                    keys[four].Pair(dim + 2));
      }
    }
  }
#pragma unroll
  for (int four = 0; four < Tiles::kFours; ++four) scores[four] = sums[four][0] + sums[four][3];
}

// The values, transposed, multiply the weights, which then lie in the lanes just as the scores did.
// The quads share out the dimensions. The four sums of a pair of those are the first's for the two
// heads from SumColumn() on, and then the second's.
template <typename Tiles>
__device__ __forceinline__ void AddWeightedValues(const typename Tiles::Stage& stage,
                                                  const float (&weights)[Tiles::kFours],
                                                  float (&sums)[Tiles::kLaneDims / 2][4]) {
#pragma unroll
  for (int first = 0; first < Tiles::kFours; first += 4) {
    const uint32_t early = PackPair<Element>(weights[first], weights[first + 1]);
    const uint32_t late = PackPair<Element>(weights[first + 2], weights[first + 3]);
#pragma unroll
    for (int load = 0; load < Tiles::kLoads; ++load) {
      VectorPart<Tiles> values[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i].Read(stage.values[first + i], load, InQuad(), Quad());
      const auto both = [&](int i, int dim) { return values[i].PairWith(dim, values[i + 1], dim); };
#pragma unroll
      for (int dim = 0; dim < Tiles::kLoadDims; dim += 2) {
        MultiplyAccumulate<Element>(
            sums[(load * Tiles::kLoadDims + dim) / 2],
            {both(0, dim), both(0, dim + 1), both(2, dim), both(2, dim + 1)}, early, late);
      }
    }
  }
}

}  // namespace chorus::cuda::decode
