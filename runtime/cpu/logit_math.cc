#include "runtime/cpu/logit_math.h"

#include <algorithm>

#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/logit_math.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

std::optional<float> FiniteMaximumKernel(std::span<const float> values) {
  const int64_t count = std::ssize(values);
  Vec best = Splat(-kInfinity);
  auto finite = hn::FirstN(kFloats, kLanes);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec value = LoadUpTo(&values[i], count - i, values[0]);
    best = hn::Max(best, value);
    finite = hn::And(finite, hn::IsFinite(value));
  }
  if (!hn::AllTrue(kFloats, finite)) return std::nullopt;
  return hn::ReduceMax(kFloats, best);
}

size_t FindAtLeastKernel(std::span<const float> values, size_t start, float bound) {
  for (size_t i = start; i < values.size(); i += kLanes) {
    const Vec value = LoadUpTo(&values[i], values.size() - i, bound);
    const intptr_t lane = hn::FindFirstTrue(kFloats, hn::Ge(value, Splat(bound)));
    if (lane >= 0) return i + lane;
  }
  return values.size();
}

float ApplyMaskKernel(std::span<const float> logits, const MaskWord* mask,
                      std::span<float> masked) {
  const hn::RebindToUnsigned<decltype(kFloats)> words;
  const auto lane_bits = hn::Shl(hn::Set(words, 1), hn::Iota(words, 0));
  const int64_t count = std::ssize(logits);
  Vec best = Splat(kBannedLogit);
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto bits = hn::Set(words, mask[i / kMaskWordBits] >> (i % kMaskWordBits));
    const auto allowed = hn::And(hn::RebindMask(kFloats, hn::TestBit(bits, lane_bits)),
                                 hn::FirstN(kFloats, std::min<int64_t>(count - i, kLanes)));
    const Vec logit = hn::Max(LoadUpTo(&logits[i], count - i), Splat(kLeastAllowedLogit));
    const Vec value = hn::IfThenElse(allowed, logit, Splat(kBannedLogit));
    best = hn::Max(best, value);
    StoreUpTo(value, &masked[i], count - i);
  }
  return hn::ReduceMax(kFloats, best);
}

void SoftmaxWeightsKernel(std::span<const float> logits, float maximum, float scale,
                          std::span<float> weights) {
  const int64_t count = std::ssize(logits);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec shifted = hn::Sub(LoadUpTo(&logits[i], count - i), Splat(maximum));
    StoreUpTo(ExpOfNegative(hn::Mul(shifted, Splat(scale))), &weights[i], count - i);
  }
}

void DropBelowKernel(std::span<const float> logits, float bound, std::span<float> weights) {
  const int64_t count = std::ssize(logits);
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto below = hn::Lt(LoadUpTo(&logits[i], count - i), Splat(bound));
    StoreUpTo(hn::IfThenZeroElse(below, LoadUpTo(&weights[i], count - i)), &weights[i], count - i);
  }
}

double SumWeightsKernel(std::span<const float> weights) {
  double total = 0;
  for (size_t first = 0; first < weights.size(); first += kSumBlock) {
    const int64_t count = std::min(kSumBlock, weights.size() - first);
    total += OrderedSum(count, [&](int64_t i, Vec sum) HWY_ATTR {
      return hn::Add(sum, LoadUpTo(weights.data() + first + i, count - i));
    });
  }
  return total;
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(FiniteMaximumKernel);
HWY_EXPORT(FindAtLeastKernel);
HWY_EXPORT(ApplyMaskKernel);
HWY_EXPORT(SoftmaxWeightsKernel);
HWY_EXPORT(DropBelowKernel);
HWY_EXPORT(SumWeightsKernel);

std::optional<float> FiniteMaximum(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(FiniteMaximumKernel)(values);
}

size_t FindAtLeast(std::span<const float> values, size_t start, float bound) {
  return HWY_DYNAMIC_DISPATCH(FindAtLeastKernel)(values, start, bound);
}

float ApplyMask(std::span<const float> logits, const MaskWord* mask, std::span<float> masked) {
  return HWY_DYNAMIC_DISPATCH(ApplyMaskKernel)(logits, mask, masked);
}

void SoftmaxWeights(std::span<const float> logits, float maximum, float scale,
                    std::span<float> weights) {
  HWY_DYNAMIC_DISPATCH(SoftmaxWeightsKernel)(logits, maximum, scale, weights);
}

void DropBelow(std::span<const float> logits, float bound, std::span<float> weights) {
  HWY_DYNAMIC_DISPATCH(DropBelowKernel)(logits, bound, weights);
}

double SumWeights(std::span<const float> weights) {
  return HWY_DYNAMIC_DISPATCH(SumWeightsKernel)(weights);
}

}  // namespace chorus::cpu
#endif
