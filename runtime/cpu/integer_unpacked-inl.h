// Products of integers for many tokens, on processors without VNNI. Included once for each target.
//
// There the vector units are the limit, so a piece of weights is unpacked once for all tiles. The
// sums are those of integer_tiles-inl.h, bit for bit.
#if defined(CHORUS_RUNTIME_CPU_INTEGER_UNPACKED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_INTEGER_UNPACKED_INL_H
#undef CHORUS_RUNTIME_CPU_INTEGER_UNPACKED_INL_H
#else
#define CHORUS_RUNTIME_CPU_INTEGER_UNPACKED_INL_H
#endif

#include "runtime/cpu/integer_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

// The inputs of a piece, at most. Unpacked, its weights stay in the first cache.
inline constexpr int64_t kUnpackedInputs = 5120 / kLanes;
static_assert(kUnpackedInputs % kLongRun == 0);

// One vector of rows from each half of a panel, for a piece's inputs.
//
// The instruction multiplies unsigned bytes by signed ones. So int8 weights are kept as magnitudes,
// and the input's bits are flipped where the weight is negative, which is quicker than negating it.
// That gives -input - 1, so each such product lacks its weight's magnitude.
struct UnpackedWeights {
  struct Run {
    RunFactors factors[2];
    Integers lacking[2];
  };

  Run runs[kUnpackedInputs / kGroupUnit];
  Bytes values[kUnpackedInputs / 4][2];
  Bytes flips[kUnpackedInputs / 4][2];
};

template <CodeType kCode>
HWY_NOINLINE void UnpackWeights(const IntegerWork& work, int lane, UnpackedWeights& unpacked) {
  constexpr int kEightInputs = 8 / InputsInWord(kCode) * kPanelRows;  // words
  const int run_inputs = work.run_inputs;
  const int first_input = static_cast<int>(work.runs.begin) * run_inputs;
  const uint32_t* words = work.panel.codes + first_input / 8 * kEightInputs + lane;
  GroupCursor group(work.format, first_input);
  int step = 0;  // of four inputs
  for (auto& run : std::span(unpacked.runs, work.runs.size())) {
    hn::Vec<decltype(kShorts)> lacking[] = {hn::Zero(kShorts), hn::Zero(kShorts)};
    for (int input = 0; input < run_inputs; input += 8, step += 2, words += kEightInputs) {
      CHORUS_UNROLL
      for (int four = 0; four < 2; ++four) {
        CHORUS_UNROLL
        for (int half = 0; half < 2; ++half) {
          const FourWeights<kCode, /*kVnni=*/false> weights(words + half * kHalfPanel, four == 1);
          unpacked.values[step + four][half] = weights.values();
          if constexpr (kCode == CodeType::kInt8) {
            const auto flips = weights.negatives();
            unpacked.flips[step + four][half] = hn::BitCast(kBytes, flips);
            lacking[half] = hn::Sub(lacking[half],
                                    hn::SatWidenMulPairwiseAdd(kShorts, weights.values(), flips));
          }
        }
      }
    }
    CHORUS_UNROLL
    for (int half = 0; half < 2; ++half) {
      run.factors[half] = {work, group.at() + lane + half * kHalfPanel, /*vnni=*/false};
      run.lacking[half] = AddNeighbors(lacking[half]);
    }
    group.Advance(run_inputs);
  }
}

// As MultiplyIntegerTile. It prefetches at one place.
template <CodeType kCode, int kRoom, int kTokens>
HWY_NOINLINE void MultiplyUnpackedTile(const IntegerWork& work, int lane, const char* prefetch) {
  const UnpackedWeights& weights = *work.unpacked;
  const int run_inputs = work.run_inputs;
  const int64_t prefetch_step = work.prefetch_step;
  float* totals = work.sums + lane;

  const auto* runs = static_cast<const InputRun<kRoom>*>(work.inputs);
  int64_t step = 0;  // of four inputs
  for (const auto& run : std::span(weights.runs, work.runs.size())) {
    Integers sums[kTokens][2];
    StartRun<HasShortSums(kCode)>(run.factors, runs, sums);
    if constexpr (kCode == CodeType::kInt8) {
      CHORUS_UNROLL
      for (auto& halves : sums) {
        halves[0] = hn::Add(halves[0], run.lacking[0]);
        halves[1] = hn::Add(halves[1], run.lacking[1]);
      }
    }

    int input = 0;
    CHORUS_NO_UNROLL
    do {
      hwy::Prefetch(prefetch);
      prefetch += prefetch_step;
      CHORUS_UNROLL
      for (int four = 0; four < 2; ++four, ++step, input += 4) {
        CHORUS_UNROLL
        for (int t = 0; t < kTokens; ++t) {
          const Bytes inputs = hn::BitCast(kBytes, FourInputs(runs[t].codes + input));
          CHORUS_UNROLL
          for (int half = 0; half < 2; ++half) {
            const Bytes factors =
                kCode == CodeType::kInt8 ? hn::Xor(inputs, weights.flips[step][half]) : inputs;
            sums[t][half] = AddPlainProducts<kCode>(
                weights.values[step][half], hn::BitCast(kSignedBytes, factors), sums[t][half]);
          }
        }
      }
    } while (input < run_inputs);

    EndRun<HasShortSums(kCode)>(run.factors, runs, sums, totals);
    runs += kTokens;
  }
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
