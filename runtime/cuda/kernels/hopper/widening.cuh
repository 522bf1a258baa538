// Widens a stage's codes into the registers from which tensor cores take them.
#pragma once

#include "runtime/cuda/kernels/hopper/tiles.cuh"

namespace chorus::cuda::hopper {

// A lane's share of a span of one slab, as two fragments.
using SpanFragments = uint32_t[2][4];

// Of each eight columns of a span, a lane has the pair Lane() % 4, in two rows that lie 8 apart.
template <typename Form>
class SpanCodes {
 public:
  // `row` is the lane's upper one in the tile. The copy engine has swizzled its chunks.
  __device__ __forceinline__ SpanCodes(const Ring<Form>& ring, int row, int span) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      scales_[half] = ring.scales(span)[row + 8 * half];
      const auto* chunks =
          reinterpret_cast<const uint4*>(ring.weights() + (row + 8 * half) * Form::kRowBytes);
      if constexpr (kNibbles) {
        words_[half] = chunks[span ^ Lane() / 8];
      } else {
        const auto word = [&](int i) {
          const uint4* chunk = &chunks[(2 * span + i / 2) ^ Lane() / 4];
          return reinterpret_cast<const uint32_t*>(chunk)[i % 2 * 2 + Pair() / 2];
        };
        words_[half] = {word(0), word(1), word(2), word(3)};
      }
    }
  }

  // The whole warp calls it.
  __device__ __forceinline__ void Widen(SpanFragments& fragments) const {
    const auto widen_both = [&](auto widen) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 pairs = widen(words_[half], scales_[half]);
        fragments[0][half] = pairs.x;
        fragments[0][half + 2] = pairs.y;
        fragments[1][half] = pairs.z;
        fragments[1][half + 2] = pairs.w;
      }
    };
    const uint32_t past_bf16 =
        (__float_as_uint(scales_[0].scale) | __float_as_uint(scales_[1].scale)) & 0xFFFF;
    if (Form::kCode == CodeType::kInt4 && __all_sync(kAllLanes, past_bf16 == 0)) {
      widen_both(WidenInPairs);
    } else {
      widen_both([](uint4 words, SpanScale own) {
        return WidenEight<Element, Form::kCode>(OwnCodes(words), own.scale, own.zero);
      });
    }
  }

 private:
  static constexpr bool kNibbles = BitsOf(Form::kCode) == 4;

  __device__ __forceinline__ static int Pair() { return Lane() % 4; }

  // The lane's eight codes, side by side.
  __device__ __forceinline__ static uint2 OwnCodes(uint4 words) {
    const int own = kNibbles ? 0x40 + 0x11 * Pair() : 0x5410 + 0x2222 * (Pair() % 2);
    const uint2 halves{__byte_perm(words.x, words.y, own), __byte_perm(words.z, words.w, own)};
    return kNibbles ? uint2{__byte_perm(halves.x, halves.y, 0x5410), 0} : halves;
  }

  // As WidenInt4InPairs. The multiplication moves a byte's upper code to the upper half. A shift
  // would go to the integer pipe, which the other bit operations keep busy.
  __device__ __forceinline__ static uint4 WidenInPairs(uint4 words, SpanScale own) {
    constexpr uint32_t kBases = 0x4300 * kEachHalf;
    const auto zeros = AsPair<Element>(kBases + own.zero * kEachHalf);
    const auto scales = AsPair<Element>(__byte_perm(__float_as_uint(own.scale), 0, 0x3232));
    const auto widen = [&](uint32_t word) {
      const uint32_t both = __byte_perm(word, 0, 0x4440 + Pair()) * 0x1001;
      const auto codes = AsPair<Element>(AndOr(both, 0xF * kEachHalf, kBases));
      return BitsOfPair(__hmul2(__hsub2(codes, zeros), scales));
    };
    return {widen(words.x), widen(words.y), widen(words.z), widen(words.w)};
  }

  uint4 words_[2];  // each holds one of the lane's pairs
  SpanScale scales_[2];
};

}  // namespace chorus::cuda::hopper
