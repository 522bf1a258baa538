// Widens 8-bit and 4-bit codes to 16 bits, eight at a time. The bits are those that small_floats.h
// gives, but no integer is converted to a float, which a GPU does slowly.
#pragma once

#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/ptx.cuh"
#include "runtime/quantized_rows.h"

namespace chorus::cuda {

inline constexpr uint32_t kEachByte = 0x01010101;
inline constexpr uint32_t kEachHalf = 0x00010001;

template <typename T>
using PairOf = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

template <typename T>
__device__ __forceinline__ PairOf<T> AsPair(uint32_t bits) {
  return reinterpret_cast<const PairOf<T>&>(bits);
}

template <typename Pair>
__device__ __forceinline__ uint32_t BitsOfPair(const Pair& pair) {
  return reinterpret_cast<const uint32_t&>(pair);
}

template <typename T>
__device__ __forceinline__ uint32_t ScaleHalves(uint32_t halves, float scale) {
  const float2 values = __half22float2(AsPair<__half>(halves));
  return PackPair<T>(values.x * scale, values.y * scale);
}

// The E4M3 codes in bytes 2 * pair and 2 * pair + 1, as two of fp16.
__device__ __forceinline__ uint32_t Fp8Halves(uint32_t word, int pair) {
#if __CUDA_ARCH__ >= 890
  return ConvertFp8Pair(static_cast<uint16_t>(word >> 16 * pair));
#else
  // With its fields in those of an fp16, a code is a 256th of its value. Only the NaN carries into
  // the sign when 1 is added, and so gets the exponent's last bit.
  const uint32_t spread = __byte_perm(word, 0, pair == 0 ? 0x1404 : 0x3424);
  const uint32_t magnitudes = spread & 0x7F00 * kEachHalf;
  const uint32_t nans = (magnitudes + 0x0100 * kEachHalf) & 0x8000 * kEachHalf;
  const uint32_t small = (spread ^ magnitudes) | (magnitudes | nans) >> 1;
  return BitsOfPair(__hmul2(AsPair<__half>(small), AsPair<__half>(0x5C00 * kEachHalf)));
#endif
}

// A byte in the lowest bits of 2^23 adds its value to that.
__device__ __forceinline__ float ByteMinus(uint32_t word, int byte, int zero) {
  constexpr uint32_t kTwoTo23 = 0x4B000000;
  return __uint_as_float(__byte_perm(word, kTwoTo23, 0x7440 | byte)) -
         __uint_as_float(kTwoTo23 | zero);
}

template <typename Pair>
__device__ __forceinline__ uint4 FourPairs(Pair pair) {
  return {pair(0), pair(1), pair(2), pair(3)};
}

template <typename T>
__device__ __forceinline__ uint4 WidenInt8(uint2 codes, float scale, int zero) {
  return FourPairs([&](int pair) {
    const uint32_t word = pair < 2 ? codes.x : codes.y;
    return PackPair<T>(ByteMinus(word, pair % 2 * 2, zero) * scale,
                       ByteMinus(word, pair % 2 * 2 + 1, zero) * scale);
  });
}

template <typename T>
__device__ __forceinline__ uint4 WidenFp8(uint2 codes, float scale) {
  return FourPairs([&](int pair) {
    return ScaleHalves<T>(Fp8Halves(pair < 2 ? codes.x : codes.y, pair % 2), scale);
  });
}

template <typename T>
__device__ __forceinline__ uint4 WidenInt4(uint32_t codes, float scale, int zero) {
  const uint32_t evens = codes & 0xF * kEachByte;
  const uint32_t odds = codes >> 4 & 0xF * kEachByte;
  return FourPairs([&](int pair) {
    return PackPair<T>(ByteMinus(evens, pair, zero) * scale, ByteMinus(odds, pair, zero) * scale);
  });
}

// For a scale that is exact in T. Its product with a code is then exact in fp32, so 16-bit
// arithmetic, which takes two values at once, rounds it the same way.
template <typename T>
__device__ __forceinline__ uint4 WidenInt4InPairs(uint32_t codes, uint32_t scales, int zero) {
  // The power of two from which on the type counts in ones.
  constexpr uint32_t kBases = (std::is_same_v<T, __half> ? 0x6400 : 0x4300) * kEachHalf;
  const PairOf<T> zeros = AsPair<T>(kBases + zero * kEachHalf);
  return FourPairs([&](int pair) {
    const uint32_t both = __byte_perm(codes, codes >> 4, 0x0400 + 0x0101 * pair) & 0xF * kEachHalf;
    return BitsOfPair(__hmul2(__hsub2(AsPair<T>(both | kBases), zeros), AsPair<T>(scales)));
  });
}

// An E2M1 value in fp16 has a low byte of zero. The high bytes come from two tables, by magnitude
// and by sign.
template <typename T>
__device__ __forceinline__ uint4 WidenFp4(uint32_t codes, float scale) {
  return FourPairs([&](int pair) {
    const uint32_t four = codes >> 16 * (pair / 2);
    const uint32_t high = __byte_perm(0x3E3C3800, 0x46444240, four & 0x7777) |
                          __byte_perm(0x8000, 0, four >> 3 & 0x1111);
    return ScaleHalves<T>(__byte_perm(high, 0, pair % 2 == 0 ? 0x1404 : 0x3424), scale);
  });
}

// 4-bit codes are in the first word.
template <typename T, CodeType kCode>
__device__ __forceinline__ uint4 WidenEight(uint2 codes, float scale, int zero) {
  if constexpr (kCode == CodeType::kInt8) return WidenInt8<T>(codes, scale, zero);
  if constexpr (kCode == CodeType::kInt4) return WidenInt4<T>(codes.x, scale, zero);
  return kCode == CodeType::kFp8 ? WidenFp8<T>(codes, scale) : WidenFp4<T>(codes.x, scale);
}

// As in cache_codes.h.
template <typename T>
__device__ __forceinline__ uint4 WidenCacheCodes(CodeType code, uint2 codes, float scale) {
  if (code == CodeType::kFp8) return WidenFp8<T>(codes, scale);
  constexpr uint32_t kSigns = 0x80 * kEachByte;
  return WidenInt8<T>({codes.x ^ kSigns, codes.y ^ kSigns}, scale, 0x80);
}

// Two codes of a cache, each extended to 16 bits with its sign, become their values in bf16.
template <CodeType kCode>
__device__ __forceinline__ uint32_t WidenCodePair(uint32_t codes) {
  const auto pair = [](uint32_t bits) { return AsPair<__nv_bfloat16>(bits); };
  if constexpr (kCode == CodeType::kFp8) {
    // With its fields in those of a bf16, a code is 2^-120 of its value. A NaN becomes a number,
    // but its vector's scale is not finite either.
    return BitsOfPair(__hmul2(pair(codes << 4 & 0x87F0 * kEachHalf), pair(0x7B80 * kEachHalf)));
  } else {
    // The low bits go on top of 128. The sign makes another 128 into 256.
    constexpr uint32_t kBases = 0x4300 * kEachHalf;
    return BitsOfPair(__hsub2(pair((codes & 0x7F * kEachHalf) | kBases),
                              pair((codes & 0x80 * kEachHalf) | kBases)));
  }
}

// A unit is kGroupUnit columns of a weight's row. In a regular format they have one scale.
struct WideUnit {
  uint4 first;
  uint4 second;
};

// 4-bit codes are in the first half of `codes`.
template <typename T>
__device__ __forceinline__ WideUnit WidenUnit(CodeType code, uint4 codes, float scale, int zero) {
  if (code == CodeType::kFp8) {
    return {WidenFp8<T>({codes.x, codes.y}, scale), WidenFp8<T>({codes.z, codes.w}, scale)};
  }
  if (code == CodeType::kInt8) {
    return {WidenInt8<T>({codes.x, codes.y}, scale, zero),
            WidenInt8<T>({codes.z, codes.w}, scale, zero)};
  }
  if (code == CodeType::kFp4) return {WidenFp4<T>(codes.x, scale), WidenFp4<T>(codes.y, scale)};
  if (Widen(Narrow<T>(scale)) == scale) {
    const uint32_t scales = PackPair<T>(scale, scale);
    return {WidenInt4InPairs<T>(codes.x, scales, zero), WidenInt4InPairs<T>(codes.y, scales, zero)};
  }
  return {WidenInt4<T>(codes.x, scale, zero), WidenInt4<T>(codes.y, scale, zero)};
}

// Of the scale in the lowest bits of `bits`, as ScaleValue.
__device__ __forceinline__ float ScaleIn(ScaleType type, uint32_t bits) {
  if (type == ScaleType::kF32) return __uint_as_float(bits);
  if (type == ScaleType::kBF16) return __uint_as_float(bits << 16);
  if (type == ScaleType::kE8M0) return __uint_as_float((bits & 0xFF) << 23);
  if (type == ScaleType::kInt8) return ByteMinus(bits ^ 0x80, 0, 0x80);
  return __low2float(AsPair<__half>(type == ScaleType::kF16 ? bits : Fp8Halves(bits, 0)));
}

}  // namespace chorus::cuda
