// The innermost loops of a product of integers. Included once for each target.
//
// Each token's inputs are rounded to 8 bits in runs of RunInputs, each with a scale. A run's sum of
// products is an exact integer on any instruction set. It is multiplied by the run's scale times
// the weights' group scale, and added to the total by a fused multiply-add, run after run. The
// total is then multiplied by the row's scale.
#if defined(CHORUS_RUNTIME_CPU_INTEGER_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_INTEGER_TILES_INL_H
#undef CHORUS_RUNTIME_CPU_INTEGER_TILES_INL_H
#else
#define CHORUS_RUNTIME_CPU_INTEGER_TILES_INL_H
#endif

#include <hwy/cache_control.h>

#include "runtime/cpu/codes-inl.h"
#include "runtime/cpu/quantized_panel.h"
#include "runtime/cpu/tile_work.h"

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

inline constexpr bool kMayHaveVnni = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;

constexpr int IntegerTileTokens(bool vnni) { return kVectorRegisters / 8 * (vnni ? 3 : 2); }

// kRoom is kLongRun for such runs, and else kCodeBlock.
template <int kRoom>
struct InputRun {
  int8_t codes[kRoom];
  float scale;
  // Weights are multiplied without their zero. This makes up for that: it is minus the sum of the
  // codes, and in a long run it is multiplied by the zero already.
  int32_t offset;
};

// What is taken off each code of the weights before it is multiplied. Without VNNI, the products
// of two whole bytes would overflow 16 bits.
constexpr int CodeBias(CodeType code, bool vnni) {
  return code == CodeType::kInt8 && !vnni ? 128 : 0;
}

struct UnpackedWeights;

// Some tokens by one panel.
struct IntegerWork {
  WeightFormat format;
  QuantizedPanel panel;
  const UnpackedWeights* unpacked;  // for MultiplyUnpackedTile
  int run_inputs;
  Range runs;
  int tokens;
  const void* inputs;  // InputRuns: [runs, tokens], from the first of `runs` on
  float* sums;         // [tokens, kSumsStride], which are added to
  // For each eight inputs, a tile prefetches at a few places this far apart, and moves on by a
  // step.
  int64_t place_stride;
  int64_t prefetch_step;
};

// Eight inputs of a panel take this many cache lines.
constexpr int PrefetchPlaces(CodeType code) { return BitsOf(code) / 2; }

// Adds to each lane the four products of its unsigned `weights` and signed `inputs`. It is in
// assembly for DotOfPairs' reason.
HWY_INLINE Integers DotByVnni([[maybe_unused]] Bytes weights, [[maybe_unused]] Integers inputs,
                              Integers sums) {
#if HWY_TARGET == HWY_AVX3 && !defined(__clang_analyzer__)
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(inputs.raw));
#elif HWY_TARGET == HWY_AVX2 && !defined(__clang_analyzer__)
  asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(weights.raw), "x"(inputs.raw));
#endif
  return sums;
}

inline constexpr hn::Repartition<int16_t, Floats> kShorts;
inline constexpr hn::Repartition<int8_t, Floats> kSignedBytes;
using SignedBytes = hn::Vec<decltype(kSignedBytes)>;

HWY_INLINE Integers AddNeighbors(hn::Vec<decltype(kShorts)> values) {
  return hn::WidenMulPairwiseAdd(kIntegers, values, hn::Set(kShorts, 1));
}

// Then, without VNNI, a run's sums fit 16 bits, and stay in pairs of those until its end.
constexpr bool HasShortSums(CodeType code) { return code == CodeType::kInt4; }

// As DotByVnni, without it.
template <CodeType kCode>
HWY_INLINE Integers AddPlainProducts(Bytes weights, SignedBytes inputs, Integers sums) {
  const auto pairs = hn::SatWidenMulPairwiseAdd(kShorts, weights, inputs);
  sums = HasShortSums(kCode) ? hn::BitCast(kIntegers, hn::Add(hn::BitCast(kShorts, sums), pairs))
                             : hn::Add(sums, AddNeighbors(pairs));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2 && !defined(__clang_analyzer__)
  // Or the compiler regroups the additions, and runs out of registers.
  asm volatile("" : "+v"(sums.raw));
#endif
  return sums;
}

// The same four in each lane.
HWY_INLINE Integers FourInputs(const int8_t* codes) {
  int32_t word = 0;
  hwy::CopyBytes<sizeof(word)>(codes, &word);
  return hn::Set(kIntegers, word);
}

HWY_INLINE void AddScaled(Integers sums, Vec scales, float* totals) {
  hn::Store(hn::MulAdd(hn::ConvertTo(kFloats, sums), scales, LoadWide(totals)), kFloats, totals);
}

// Four inputs' weights for a vector of rows.
template <CodeType kCode, bool kVnni>
class FourWeights {
 public:
  static constexpr bool kShortSums = HasShortSums(kCode) && !kVnni;

  // `words` hold eight inputs.
  HWY_INLINE FourWeights(const uint32_t* words, bool second) {
    if constexpr (BitsOf(kCode) == 4) {
      values_ = UnpackNibbles<kCode>(hn::BitCast(kIntegers, hn::Load(kWords, words)), second);
    } else {
      values_ = hn::BitCast(kBytes, hn::Load(kWords, words + (second ? kPanelRows : 0)));
    }
    if constexpr (kSigned) {
      signs_ = hn::BitCast(kSignedBytes, hn::Xor(values_, hn::Set(kBytes, 0x80)));
      values_ = hn::BitCast(kBytes, hn::Abs(signs_));
    }
  }

  HWY_INLINE Integers AddProducts(Integers inputs, Integers sums) const {
    if constexpr (kVnni) return DotByVnni(values_, inputs, sums);
    auto factors = hn::BitCast(kSignedBytes, inputs);
    if constexpr (kSigned) factors = hn::IfNegativeThenNegOrUndefIfZero(signs_, factors);
    return AddPlainProducts<kCode>(values_, factors, sums);
  }

  // Magnitudes, if the weights have a CodeBias.
  HWY_INLINE Bytes values() const { return values_; }
  // Then -1 for each negative weight, and 0 for the others.
  HWY_INLINE SignedBytes negatives() const { return hn::BroadcastSignBit(signs_); }

 private:
  static constexpr bool kSigned = CodeBias(kCode, kVnni) != 0;

  Bytes values_;
  SignedBytes signs_;
};

// What a vector of rows has in one group. Weights without groups have scales of 1.
struct RunFactors {
  RunFactors() = default;
  HWY_INLINE RunFactors(const IntegerWork& work, int64_t at, bool vnni) {
    const WeightFormat& format = work.format;
    const int usual = format.code == CodeType::kFp4 ? kFp4Zero : format.usual_zero();
    const Integers stored =
        format.has_zeros ? LoadIntegers<uint8_t>(work.panel.zeros + at) : hn::Set(kIntegers, usual);
    zeros = hn::Sub(hn::BitCast(kShorts, stored),
                    hn::BitCast(kShorts, hn::Set(kIntegers, CodeBias(format.code, vnni))));
    scales = format.groups > 0 ? LoadScales(format.scale, work.panel.group_scales, at) : Splat(1);
  }

  // Only each lane's low half counts, as the high half of its zero is 0.
  HWY_INLINE Integers Offsets(int32_t offset) const {
    return hn::WidenMulPairwiseAdd(kIntegers, zeros,
                                   hn::BitCast(kShorts, hn::Set(kIntegers, offset)));
  }

  hn::Vec<decltype(kShorts)> zeros;
  Vec scales;
};

// A tile's sums start from their offsets. Short sums have no room for those, and get them at the
// end.
template <bool kShortSums, int kRoom, int kTokens>
HWY_INLINE void StartRun(const RunFactors (&factors)[2], const InputRun<kRoom>* runs,
                         Integers (&sums)[kTokens][2]) {
  CHORUS_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    CHORUS_UNROLL
    for (int half = 0; half < 2; ++half) {
      sums[t][half] = kShortSums          ? hn::Zero(kIntegers)
                      : kRoom != kLongRun ? factors[half].Offsets(runs[t].offset)
                                          : hn::Set(kIntegers, runs[t].offset);
    }
  }
}

// Scales a run's sums, and adds them to the tile's totals.
template <bool kShortSums, int kRoom, int kTokens>
HWY_INLINE void EndRun(const RunFactors (&factors)[2], const InputRun<kRoom>* runs,
                       const Integers (&sums)[kTokens][2], float*& totals) {
  asm("" : "+r"(totals));  // or the compiler keeps each total's address, on the stack
  CHORUS_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    const Vec scale = Splat(runs[t].scale);
    CHORUS_UNROLL
    for (int half = 0; half < 2; ++half) {
      Integers sum = sums[t][half];
      if constexpr (kShortSums)
        sum =
            hn::Add(AddNeighbors(hn::BitCast(kShorts, sum)), factors[half].Offsets(runs[t].offset));
      AddScaled(sum, kRoom != kLongRun ? hn::Mul(scale, factors[half].scales) : scale,
                totals + t * kSumsStride + half * kHalfPanel);
    }
  }
}

// Takes one vector of rows from each half of the panel, starting at `lane`. While its sums are in
// registers, it has no branch but that of its loop, or the compiler would move them to memory.
template <CodeType kCode, int kRoom, bool kVnni, int kTokens>
HWY_NOINLINE void MultiplyIntegerTile(const IntegerWork& work, int lane, const char* prefetch) {
  using Weights = FourWeights<kCode, kVnni>;
  constexpr int kEightInputs = 8 / InputsInWord(kCode) * kPanelRows;  // words
  constexpr int kPlaces = PrefetchPlaces(kCode);
  // Copied, or each store would have them read again.
  const int run_inputs = work.run_inputs;
  const int64_t place_stride = work.place_stride;
  const int64_t prefetch_step = work.prefetch_step;
  float* totals = work.sums + lane;

  const int first_input = static_cast<int>(work.runs.begin) * run_inputs;
  const uint32_t* words = work.panel.codes + first_input / 8 * kEightInputs + lane;
  GroupCursor group(work.format, first_input);
  const auto* const first_runs = static_cast<const InputRun<kRoom>*>(work.inputs);
  const auto* const end = first_runs + work.runs.size() * kTokens;
  for (const auto* runs = first_runs; runs != end; runs += kTokens) {
    // For long runs, the compiler drops these.
    const RunFactors factors[] = {{work, group.at() + lane, kVnni},
                                  {work, group.at() + lane + kHalfPanel, kVnni}};
    group.Advance(run_inputs);
    Integers sums[kTokens][2];
    StartRun<Weights::kShortSums>(factors, runs, sums);

    int input = 0;
    CHORUS_NO_UNROLL
    do {
      CHORUS_UNROLL
      for (int place = 0; place < kPlaces; ++place) hwy::Prefetch(prefetch + place * place_stride);
      prefetch += prefetch_step;
      CHORUS_UNROLL
      for (int four = 0; four < 2; ++four) {
        const Weights low(words, four == 1);
        const Weights high(words + kHalfPanel, four == 1);
        CHORUS_UNROLL
        for (int t = 0; t < kTokens; ++t) {
          const Integers inputs = FourInputs(runs[t].codes + input + 4 * four);
          sums[t][0] = low.AddProducts(inputs, sums[t][0]);
          sums[t][1] = high.AddProducts(inputs, sums[t][1]);
        }
      }
      words += kEightInputs;
      input += 8;
    } while (input < run_inputs);

    EndRun<Weights::kShortSums>(factors, runs, sums, totals);
  }
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
