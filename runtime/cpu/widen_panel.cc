// Turns a piece of a quantised panel into one of plain values, for the usual products.
#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/widen_panel.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/codes-inl.h"
#include "runtime/cpu/quantized_products-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

static_assert(kCodeBlock == kGroupInputs);

// Stands for a panel of floats whose values are rounded to a narrower type.
template <typename Narrower>
struct FloatsOf {};

// Veltkamp's splitting, which takes half the work of rounding the bits. It gives the nearest bf16,
// with ties to even, for 0 and any magnitude from 2^-126 to 2^111.
HWY_INLINE Vec RoundedToBf16(Vec values) {
  const Vec raised = hn::Mul(values, Splat(0x1p16F + 1));
  return hn::Sub(raised, hn::Sub(raised, values));
}

// Both rounded to bf16, the first in the low half.
template <typename T>
HWY_INLINE Vec PairOf(Vec first, Vec second) {
#if HWY_TARGET == HWY_AVX3 && !defined(__clang_analyzer__)
  if constexpr (std::is_same_v<T, DotPair>) {
    // It flushes subnormals, as the product would. It is in assembly for DotOfPairs' reason.
    const hn::Repartition<uint16_t, Floats> halves;
    hn::Vec<decltype(halves)> apart;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(apart.raw) : "v"(first.raw), "v"(second.raw));
    const auto lanes = hn::Iota(kWords, 0);
    const auto order = hn::Or(lanes, hn::ShiftLeft<16>(hn::Add(lanes, hn::Set(kWords, kLanes))));
    return hn::BitCast(kFloats, hn::TableLookupLanes(
                                    apart, hn::IndicesFromVec(halves, hn::BitCast(halves, order))));
  }
#endif
  const auto low = hn::ShiftRight<16>(hn::BitCast(kWords, RoundedToBf16(first)));
  return hn::Or(hn::BitCast(kFloats, low), SecondOfPairs(RoundedToBf16(second)));
}

// Writes one vector of rows for a block of inputs. `value(input)` gives them in fp32.
template <typename T, typename Value>
HWY_INLINE void StoreBlock(T /*kind*/, Value value, float* to) {
  CHORUS_UNROLL
  for (int pair = 0; pair < kGroupPairs; ++pair) {
    hn::Store(PairOf<T>(value(InputOfPair<T>(pair, 0)), value(InputOfPair<T>(pair, 1))), kFloats,
              to + pair * kPanelRows);
  }
}

template <typename Narrower, typename Value>
HWY_INLINE void StoreBlock(FloatsOf<Narrower> /*kind*/, Value value, float* to) {
#pragma GCC unroll kCodeBlock
  for (int i = 0; i < kCodeBlock; ++i) {
    Vec rounded = value(i);
    if constexpr (std::is_same_v<Narrower, BF16>) {
      rounded = RoundedToBf16(rounded);
    } else if constexpr (std::is_same_v<Narrower, F16>) {
      rounded = hn::PromoteTo(kFloats, hn::DemoteTo(hn::Rebind<F16, Floats>(), rounded));
    }
    hn::Store(rounded, kFloats, to + i * kPanelRows);
  }
}

// What a vector of rows has in one group.
struct GroupFactors {
  Vec scale;
  Integers zero;
};

// `at` is their place among the panel's scales.
template <CodeType kCode>
HWY_INLINE GroupFactors FactorsOf(const WeightFormat& format, const QuantizedPanel& panel,
                                  int64_t at) {
  constexpr bool kFp4 = kCode == CodeType::kFp4;
  GroupFactors factors{LoadWide(panel.row_scales + at % kPanelRows),
                       hn::Set(kIntegers, kFp4 ? kFp4Zero : format.usual_zero())};
  if (format.groups > 0)
    factors.scale = hn::Mul(factors.scale, LoadScales(format.scale, panel.group_scales, at));
  if (format.has_zeros) factors.zero = LoadIntegers<uint8_t>(panel.zeros + at);
  if (kFp4) factors.scale = hn::Mul(factors.scale, Splat(0.5F));
  return factors;
}

// `words` are those of the block's first input.
template <CodeType kCode>
HWY_INLINE Vec ValueOf(const uint32_t* words, unsigned input, const GroupFactors& factors) {
  constexpr unsigned kInputs = InputsInWord(kCode);
  const int at = static_cast<int>(input % kInputs);
  Integers word = hn::BitCast(kIntegers, hn::Load(kWords, words + input / kInputs * kPanelRows));
  if constexpr (kCode == CodeType::kFp8) {
    return hn::Mul(Fp8Values(hn::ShiftLeftSame(word, 24 - 8 * at)), factors.scale);
  }
  int shift = ShiftInWord(kCode, at);
  if constexpr (kCode == CodeType::kFp4) {
    word = hn::BitCast(kIntegers, UnpackNibbles<kCode>(word, at >= 4));
    shift = 8 * (at % 4);
  }
  // In the low bits of the float 2^23, an integer is added to it.
  const Integers magic = hn::BitCast(kIntegers, Splat(0x1p23F));
  const Integers code = hn::OrAnd(magic, hn::ShiftRightSame(word, shift),
                                  hn::Set(kIntegers, kCode == CodeType::kInt4 ? 0xF : 0xFF));
  const Vec zero = hn::BitCast(kFloats, hn::Or(magic, factors.zero));
  return hn::Mul(hn::Sub(hn::BitCast(kFloats, code), zero), factors.scale);
}

template <CodeType kCode>
HWY_NOINLINE void WidenByMap(const WeightFormat& format, const QuantizedPanel& panel,
                             const uint32_t* words, int64_t first_input, int slot, float* values) {
  for (int i = 0; i < kCodeBlock; ++i) {
    const auto factors =
        FactorsOf<kCode>(format, panel, panel.group_map[first_input + i] * kPanelRows + slot);
    hn::Store(ValueOf<kCode>(words, i, factors), kFloats, values + i * kLanes);
  }
}

template <CodeType kCode, typename Kind>
HWY_NOINLINE void WidenBlocks(const WeightFormat format, const QuantizedPanel panel, Range inputs,
                              float* panel_to) {
  constexpr int kBlockWords = kCodeBlock / InputsInWord(kCode) * kPanelRows;
  constexpr int kBlockFloats = (kIsPair<Kind> ? kGroupPairs : kCodeBlock) * kPanelRows;
  constexpr int kSlotWords = kBlockWords * kLanes / kPanelRows;  // each fetches its share
  constexpr int kLineWords = 16;
  constexpr int kWordsAhead = 1024;
  const GroupCursor first_group(format, static_cast<int>(inputs.begin));
  for (int slot = 0; slot < kPanelRows; slot += kLanes) {
    const uint32_t* block = panel.codes + inputs.begin / kCodeBlock * kBlockWords;
    float* to = panel_to + slot;
    GroupCursor group = first_group;
    GroupFactors low = FactorsOf<kCode>(format, panel, group.at() + slot);
    for (int64_t first = inputs.begin; first < inputs.end;
         first += kCodeBlock, block += kBlockWords, to += kBlockFloats) {
      CHORUS_UNROLL
      for (int at = 0; at < kSlotWords; at += kLineWords)
        hwy::Prefetch(block + kWordsAhead + slot / kLanes * kSlotWords + at);
      if (format.is_mapped()) {
        HWY_ALIGN float values[kCodeBlock * kLanes];
        WidenByMap<kCode>(format, panel, block + slot, first, slot, values);
        const auto load = [&](int i) HWY_ATTR
            __attribute__((always_inline)) { return LoadWide(values + i * kLanes); };
        StoreBlock(Kind(), load, to);
        continue;
      }
      GroupFactors high = low;
      if (group.Advance(kGroupUnit)) high = FactorsOf<kCode>(format, panel, group.at() + slot);
      const auto value = [&](unsigned i) HWY_ATTR __attribute__((always_inline)) {
        return i < kGroupUnit ? ValueOf<kCode>(block + slot, i, low)
                              : ValueOf<kCode>(block + slot, i, high);
      };
      StoreBlock(Kind(), value, to);
      low = high;
      if (group.Advance(kGroupUnit) && first + kCodeBlock < inputs.end)
        low = FactorsOf<kCode>(format, panel, group.at() + slot);
    }
  }
}

template <typename Kind>
auto KernelFor(CodeType code) {
  if (code == CodeType::kInt8) return WidenBlocks<CodeType::kInt8, Kind>;
  if (code == CodeType::kInt4) return WidenBlocks<CodeType::kInt4, Kind>;
  return code == CodeType::kFp8 ? WidenBlocks<CodeType::kFp8, Kind>
                                : WidenBlocks<CodeType::kFp4, Kind>;
}

}  // namespace

template <typename T>
void WidenPanel(const MatrixShape& shape, const QuantizedPanel& panel, Range columns, T* to) {
  if constexpr (kIsPair<T>) {
    KernelFor<T>(shape.format.code)(shape.format, panel, columns * 2, reinterpret_cast<float*>(to));
  } else {
    WithElementType(shape.dtype, [&]<typename Narrower>(Narrower) {
      KernelFor<FloatsOf<Narrower>>(shape.format.code)(shape.format, panel, columns, to);
    });
  }
}

template void WidenPanel(const MatrixShape&, const QuantizedPanel&, Range, float*);
template void WidenPanel(const MatrixShape&, const QuantizedPanel&, Range, BF16Pair*);
#if HWY_TARGET == HWY_AVX3
template void WidenPanel(const MatrixShape&, const QuantizedPanel&, Range, DotPair*);
template void WidenPanel(const MatrixShape&, const QuantizedPanel&, Range, AmxPair*);
#endif

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
