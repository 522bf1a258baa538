// Vector helpers that give the same bits at every vector width. Included once for each target.
#if defined(CHORUS_RUNTIME_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_SIMD_INL_H
#undef CHORUS_RUNTIME_CPU_SIMD_INL_H
#else
#define CHORUS_RUNTIME_CPU_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "runtime/cpu/element.h"

// Register tiles only stay in registers if their loops are unrolled.
#ifndef CHORUS_UNROLL
#define CHORUS_UNROLL _Pragma("GCC unroll 16")
#define CHORUS_NO_UNROLL _Pragma("GCC unroll 1")
#endif

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Sums run over this many logical lanes, however many vectors that takes.
inline constexpr int kLogicalLanes = 16;

using Floats = hn::CappedTag<float, kLogicalLanes>;
using Vec = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int kLanes = hn::MaxLanes(kFloats);
inline constexpr int kVectorRegisters = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vec Splat(float value) { return hn::Set(kFloats, value); }

template <typename T>
HWY_INLINE Vec LoadWide(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(kFloats, from);
  } else {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<T, Floats>(), from));
  }
}

template <typename T>
HWY_INLINE void StoreNarrow(Vec value, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    hn::StoreU(value, kFloats, to);
  } else {
    const hn::Rebind<T, Floats> narrow;
    hn::StoreU(hn::DemoteTo(narrow, value), narrow, to);
  }
}

// Loads up to `count` values, with `fill` in the other lanes.
HWY_INLINE Vec LoadUpTo(const float* from, int64_t count, float fill = 0) {
  if (HWY_LIKELY(count >= kLanes)) return hn::LoadU(kFloats, from);
  return hn::LoadNOr(Splat(fill), kFloats, from, count < 0 ? 0 : count);
}

HWY_INLINE void StoreUpTo(Vec value, float* to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) {
    hn::StoreU(value, kFloats, to);
  } else if (count > 0) {
    hn::StoreN(value, kFloats, to, count);
  }
}

// Reduces indices [0, count) in a fixed order: index i goes to lane i % 16, and the lanes are then
// added as a tree. `add(i, sum)` returns `sum` plus the terms from i on, which are 0 past `count`.
template <typename Add>
HWY_INLINE float OrderedSum(int64_t count, Add add) {
  constexpr int kVectors = kLogicalLanes / kLanes;
  Vec sums[kVectors];
  CHORUS_UNROLL
  for (Vec& sum : sums) sum = hn::Zero(kFloats);
  for (int64_t i = 0; i < count; i += kLogicalLanes) {
    CHORUS_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[v] = add(i + v * kLanes, sums[v]);
  }
  float lanes[kLogicalLanes];
  CHORUS_UNROLL
  for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], kFloats, lanes + v * kLanes);
  CHORUS_UNROLL
  for (int i = 0; i < 8; ++i) lanes[i] += lanes[i + 8];
  CHORUS_UNROLL
  for (int i = 0; i < 4; ++i) lanes[i] += lanes[i + 4];
  return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
}

HWY_INLINE float Maximum(const float* values, int64_t count) {
  Vec best = Splat(-kInfinity);
  for (int64_t i = 0; i < count; i += kLanes) {
    best = hn::Max(best, LoadUpTo(values + i, count - i, -kInfinity));
  }
  return hn::ReduceMax(kFloats, best);
}

// e^x for x <= 0, within 2 ulp; 0 below -87, where results would be subnormal. NaN stays NaN.
HWY_INLINE Vec ExpOfNegative(Vec x) {
  // Adding 1.5 * 2^23 rounds x / ln 2 to an integer n, which lands in the low bits.
  const Vec magic = Splat(0x1.8p23F);
  const Vec shifted = hn::MulAdd(x, Splat(0x1.715476p0F), magic);
  const Vec n = hn::Sub(shifted, magic);
  // r = x - n ln 2, with ln 2 in two parts so that the first product is exact.
  const Vec r = hn::NegMulAdd(n, Splat(0x1.7f7d1cp-20F), hn::NegMulAdd(n, Splat(0x1.62e4p-1F), x));
  Vec series = Splat(1.0F / 5040);
  CHORUS_UNROLL
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, r, Splat(term));
  }
  const hn::RebindToUnsigned<Floats> bits;
  const auto exponent = hn::Add(hn::BitCast(bits, shifted), hn::Set(bits, 127));
  const Vec power = hn::BitCast(kFloats, hn::ShiftLeft<23>(exponent));
  return hn::IfThenZeroElse(hn::Lt(x, Splat(-87.0F)), hn::Mul(series, power));
}

HWY_INLINE Vec Sigmoid(Vec x) {
  const Vec one = Splat(1.0F);
  const Vec small = ExpOfNegative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), small, one), hn::Add(one, small));
}

// max(x, 0) + log(1 + e), where e = exp(-|x|). The logarithm is 2 atanh(e / (2 + e)), whose series
// stays accurate for tiny e. Above torch's threshold of 20 it is too small to change x.
HWY_INLINE Vec Softplus(Vec x) {
  const Vec small = ExpOfNegative(hn::Neg(hn::Abs(x)));
  const Vec ratio = hn::Div(small, hn::Add(Splat(2.0F), small));
  const Vec square = hn::Mul(ratio, ratio);
  Vec series = Splat(2.0F / 15);
  CHORUS_UNROLL
  for (const float term : {2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F}) {
    series = hn::MulAdd(series, square, Splat(term));
  }
  return hn::MulAdd(series, ratio, hn::ZeroIfNegative(x));
}

// Calls `function` with `value`, from 1 to kMax, as a compile-time constant.
template <int kMax, typename Function>
HWY_INLINE void WithConstant(int value, Function function) {
  if constexpr (kMax > 1) {
    if (value < kMax) return WithConstant<kMax - 1>(value, function);
  }
  function(std::integral_constant<int, kMax>());
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
