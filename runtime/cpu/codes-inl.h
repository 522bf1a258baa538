// Loads the codes and scales of quantised weights and caches. Included once for each target.
#if defined(CHORUS_RUNTIME_CPU_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_CODES_INL_H
#undef CHORUS_RUNTIME_CPU_CODES_INL_H
#else
#define CHORUS_RUNTIME_CPU_CODES_INL_H
#endif

#include "runtime/cpu/pair_products-inl.h"
#include "runtime/cpu/simd-inl.h"
#include "runtime/weight_format.h"

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<Floats> kIntegers;
inline constexpr hn::Repartition<uint8_t, Floats> kBytes;
using Integers = hn::Vec<decltype(kIntegers)>;
using Bytes = hn::Vec<decltype(kBytes)>;

// A lane for each.
template <typename T>
HWY_INLINE Integers LoadIntegers(const void* from) {
  return hn::PromoteTo(kIntegers, hn::LoadU(hn::Rebind<T, Floats>(), static_cast<const T*>(from)));
}

// Of the E4M3 in each lane's highest byte. Its NaN is not told apart from 480.
HWY_INLINE Vec Fp8Values(Integers in_high_bytes) {
  // The exponent and fraction go to the low end of fp32's, which makes them 2^120 times too small.
  const auto bits = hn::And(hn::ShiftRight<4>(in_high_bytes),
                            hn::BitCast(kIntegers, hn::Set(kWords, 0x87F00000)));
  return hn::Mul(hn::BitCast(kFloats, bits), Splat(0x1p120F));
}

// FP4's values are multiples of a half from -6 to 6. This gives twice each, plus kFp4Zero.
inline constexpr int kFp4Zero = 12;
HWY_INLINE Bytes Fp4AsIntegers(Bytes codes) {
  return hn::TableLookupBytes(
      hn::Dup128VecFromValues(kBytes, 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0),
      codes);
}

// The first or the second four inputs of each word of 4-bit codes, as bytes.
template <CodeType kCode>
HWY_INLINE Bytes UnpackNibbles(Integers words, bool second) {
  const Integers shifted = second ? hn::ShiftRight<4>(words) : words;
  const Bytes codes = hn::And(hn::BitCast(kBytes, shifted), hn::Set(kBytes, 0xF));
  return kCode == CodeType::kFp4 ? Fp4AsIntegers(codes) : codes;
}

HWY_INLINE Vec LoadScales(ScaleType type, const std::byte* scales, int64_t first) {
  switch (type) {
    case ScaleType::kF32:
      return LoadWide(reinterpret_cast<const float*>(scales) + first);
    case ScaleType::kBF16:
      return LoadWide(reinterpret_cast<const BF16*>(scales) + first);
    case ScaleType::kF16:
      return LoadWide(reinterpret_cast<const F16*>(scales) + first);
    case ScaleType::kE4M3:
      return Fp8Values(hn::ShiftLeft<24>(LoadIntegers<uint8_t>(scales + first)));
    case ScaleType::kE8M0:
      return hn::BitCast(kFloats, hn::ShiftLeft<23>(LoadIntegers<uint8_t>(scales + first)));
    case ScaleType::kInt8:
      break;
  }
  return hn::ConvertTo(kFloats, LoadIntegers<int8_t>(scales + first));
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
