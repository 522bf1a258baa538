// A tile of integer_tiles-inl.h, with its runs' sums made by AMX. Included once for each target.
#if defined(CHORUS_RUNTIME_CPU_INTEGER_AMX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_INTEGER_AMX_INL_H
#undef CHORUS_RUNTIME_CPU_INTEGER_AMX_INL_H
#else
#define CHORUS_RUNTIME_CPU_INTEGER_AMX_INL_H
#endif

#include <algorithm>

#include "runtime/cpu/amx.h"
#include "runtime/cpu/integer_tiles-inl.h"

#if HWY_TARGET == HWY_AVX3

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

// Their weights and sums stay in the first cache.
inline constexpr int kAmxRunsAtOnce = 8;

// Gives the codes of some `inputs` as bytes, four inputs to a word.
template <CodeType kCode>
HWY_INLINE const uint8_t* CodesAsBytes(const uint32_t* codes, Range inputs, uint8_t* room) {
  const uint32_t* words = codes + inputs.begin / InputsInWord(kCode) * kPanelRows;
  if (kCode == CodeType::kInt8) return reinterpret_cast<const uint8_t*>(words);
  for (int64_t four = 0; four < inputs.size() / 4; ++four) {
    for (int half = 0; half < kPanelRows; half += kHalfPanel) {
      const auto word =
          hn::BitCast(kIntegers, hn::Load(kWords, words + four / 2 * kPanelRows + half));
      hn::Store(UnpackNibbles<kCode>(word, four % 2 == 1), kBytes,
                room + 4 * (four * kPanelRows + half));
    }
  }
  return room;
}

// Adds one run's `sums` to the totals.
template <int kRoom>
HWY_INLINE void AddRun(const IntegerWork& work, const InputRun<kRoom>* inputs,
                       const GroupCursor& group, const int32_t* sums) {
  const int tokens = work.tokens;
  for (int half = 0; half < kPanelRows; half += kHalfPanel) {
    const RunFactors factors(work, group.at() + half, /*vnni=*/true);
    float* total = work.sums + half;
    for (int t = 0; t < tokens; ++t, total += kSumsStride) {
      const Integers offsets = kRoom != kLongRun ? factors.Offsets(inputs[t].offset)
                                                 : hn::Set(kIntegers, inputs[t].offset);
      AddScaled(hn::Add(hn::Load(kIntegers, sums + t * kPanelRows + half), offsets),
                hn::Mul(Splat(inputs[t].scale), factors.scales), total);
    }
  }
}

template <CodeType kCode, int kRoom>
HWY_NOINLINE void MultiplyIntegersOnAmx(const IntegerWork& work, int /*lane*/,
                                        const char* prefetch) {
  HWY_ALIGN uint8_t unpacked[kAmxRunsAtOnce * kCodeBlock * kPanelRows];
  HWY_ALIGN int32_t sums[kAmxRunsAtOnce][kAmxRows * kPanelRows];
  GroupCursor group(work.format, static_cast<int>(work.runs.begin) * work.run_inputs);
  for (int64_t first = work.runs.begin; first < work.runs.end; first += kAmxRunsAtOnce) {
    const Range runs{first, std::min(first + kAmxRunsAtOnce, work.runs.end)};
    const auto* inputs =
        static_cast<const InputRun<kRoom>*>(work.inputs) + (first - work.runs.begin) * work.tokens;
    SumRunsOnAmx({work.tokens, static_cast<int>(runs.size()), work.run_inputs, inputs->codes,
                  sizeof(*inputs),
                  CodesAsBytes<kCode>(work.panel.codes, runs * work.run_inputs, unpacked),
                  sums[0]});
    for (int64_t i = 0; i < runs.size(); ++i) {
      for (int input = 0; input < work.run_inputs; input += 8, prefetch += work.prefetch_step) {
        for (int place = 0; place < PrefetchPlaces(kCode); ++place)
          hwy::Prefetch(prefetch + place * work.place_stride);
      }
      AddRun(work, inputs + i * work.tokens, group, sums[i]);
      group.Advance(work.run_inputs);
    }
  }
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#endif
