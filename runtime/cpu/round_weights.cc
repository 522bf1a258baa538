#include "runtime/cpu/round_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/round_weights.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/codes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

// Anything smaller counts as this, so that reciprocals are finite.
constexpr float kLeastWeight = 1e-20F;
// A group's range is cut into about this many steps. Above 15, its extremes are clipped.
constexpr float kStepsTried[] = {15, 14.3F, 14.65F, 15.3F, 15.6F, 15.9F, 16.25F, 16.6F};

// In fp32, and padded with zeros to whole vectors of groups.
std::vector<float> WidenRow(const Tensor& row) {
  std::vector<float> values(RoundUp(row.columns, int64_t{kRoundedGroup} * kLanes));
  WithElementType(row.dtype, [&]<typename T>(T) HWY_ATTR {
    const T* from = row.row<T>(0);
    int64_t i = 0;
    for (; i + kLanes <= row.columns; i += kLanes)
      hn::StoreU(LoadWide(from + i), kFloats, &values[i]);
    for (; i < row.columns; ++i) values[i] = Widen(from[i]);
  });
  return values;
}

float LargestMagnitude(std::span<const float> values) {
  Integers most = hn::BitCast(kIntegers, Splat(kLeastWeight));  // a NaN has the largest bits
  for (size_t i = 0; i < values.size(); i += kLanes)
    most = hn::Max(most, hn::BitCast(kIntegers, hn::Abs(LoadWide(&values[i]))));
  return std::bit_cast<float>(hn::ReduceMax(kIntegers, most));
}

// Keeps so many bits of the fraction.
float RoundedUp(float positive, int fraction_bits) {
  const uint32_t dropped = (1U << (23 - fraction_bits)) - 1;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(positive) + dropped) & ~dropped);
}

// To the nearest integer within the bounds.
HWY_INLINE Vec Nearest(Vec values, Vec least, Vec most) {
  const Vec magic = Splat(0x1.8p23F);
  return hn::Sub(hn::Add(hn::Min(hn::Max(values, least), most), magic), magic);
}

void RoundToBytes(std::span<const float> values, float largest, const QuantizedRows& target) {
  constexpr int kBf16Fraction = 7;
  const bool fp8 = target.format.code == CodeType::kFp8;
  const float scale = RoundedUp(largest / (fp8 ? kLargestFp8 : 127), kBf16Fraction);
  target.row_scales[0] = scale;
  for (int64_t first = 0; first < target.columns; first += kRoundedGroup) {
    uint8_t codes[kRoundedGroup];
    if (fp8) {
      for (int i = 0; i < kRoundedGroup; ++i) codes[i] = ToFp8(values[first + i] / scale);
    }
    for (int i = 0; !fp8 && i < kRoundedGroup; i += kLanes) {
      const Vec steps = hn::Div(LoadWide(&values[first + i]), Splat(scale));
      const Vec code = hn::Add(Nearest(steps, Splat(-127), Splat(127)), Splat(128));
      const hn::Rebind<uint8_t, Floats> narrow;
      hn::StoreU(hn::DemoteTo(narrow, hn::ConvertTo(kIntegers, code)), narrow, codes + i);
    }
    std::copy_n(codes, std::min<int64_t>(kRoundedGroup, target.columns - first),
                target.codes + first);
  }
}

// A group in each lane, in units of its row's scale.
class Groups {
 public:
  Groups(const float* values, float unit) {
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < kRoundedGroup; ++i) values_[i][lane] = values[lane * kRoundedGroup + i];
    }
    for (float* value : values_) {
      const Vec scaled = hn::Mul(LoadWide(value), Splat(1 / unit));
      hn::Store(scaled, kFloats, value);
      least_ = hn::Min(least_, scaled);
      most_ = hn::Max(most_, scaled);
    }
  }

  // Keeps the scale and zero with the least squared error.
  void Try(float steps) {
    const Vec scale = Nearest(hn::Div(hn::Sub(most_, least_), Splat(steps)), Splat(1), Splat(127));
    const Vec middle = hn::Div(hn::Mul(hn::Add(most_, least_), Splat(0.5F)), scale);
    const Vec zero = Nearest(hn::Sub(Splat(7.5F), middle), Splat(0), Splat(15));
    Vec error = hn::Zero(kFloats);
    ForEachValue(scale, zero, [&](int i, Vec level) HWY_ATTR {
      const Vec miss = hn::Sub(hn::Mul(level, scale), LoadWide(values_[i]));
      error = hn::Add(error, hn::Mul(miss, miss));
    });
    const auto better = hn::Lt(error, error_);
    error_ = hn::IfThenElse(better, error, error_);
    scale_ = hn::IfThenElse(better, scale, scale_);
    zero_ = hn::IfThenElse(better, zero, zero_);
  }

  void Write(int64_t first_group, const QuantizedRows& target) const {
    constexpr int kWordCodes = 8;
    HWY_ALIGN int32_t words[kRoundedGroup / kWordCodes][kLanes] = {};
    ForEachValue(scale_, zero_, [&](int i, Vec level) HWY_ATTR {
      const Integers code = hn::ConvertTo(kIntegers, hn::Add(level, zero_));
      int32_t* word = words[i / kWordCodes];
      hn::Store(hn::Or(hn::Load(kIntegers, word), hn::ShiftLeftSame(code, i % kWordCodes * 4)),
                kIntegers, word);
    });
    HWY_ALIGN float scales[kLanes];
    HWY_ALIGN float zeros[kLanes];
    hn::Store(scale_, kFloats, scales);
    hn::Store(zero_, kFloats, zeros);
    for (int lane = 0; lane < kLanes && first_group + lane < target.format.groups; ++lane) {
      const int64_t group = first_group + lane;
      target.group_scales[group] = static_cast<std::byte>(scales[lane]);
      target.zeros[group] = static_cast<uint8_t>(zeros[lane]);
      for (int word = 0; word < kRoundedGroup / kWordCodes; ++word)
        hwy::CopyBytes<4>(&words[word][lane], target.codes + group * kRoundedGroup / 2 + 4 * word);
    }
  }

 private:
  // Calls visit(i, code - zero).
  template <typename Visit>
  HWY_INLINE void ForEachValue(Vec scale, Vec zero, Visit visit) const {
    const Vec reciprocal = hn::Div(Splat(1), scale);
    const Vec lowest = hn::Neg(zero);
    const Vec highest = hn::Sub(Splat(15), zero);
    for (int i = 0; i < kRoundedGroup; ++i)
      visit(i, Nearest(hn::Mul(LoadWide(values_[i]), reciprocal), lowest, highest));
  }

  HWY_ALIGN float values_[kRoundedGroup][kLanes];
  Vec least_ = hn::Zero(kFloats);  // the range has to hold 0, which is a code
  Vec most_ = hn::Zero(kFloats);
  Vec error_ = Splat(kInfinity);
  Vec scale_ = Splat(1);
  Vec zero_ = hn::Zero(kFloats);
};

void RoundToNibbles(std::span<const float> values, const QuantizedRows& target) {
  float widest = kLeastWeight;
  for (int64_t first = 0; first < target.columns; first += kRoundedGroup) {
    Vec least = hn::Zero(kFloats);
    Vec most = least;
    for (int i = 0; i < kRoundedGroup; i += kLanes) {
      least = hn::Min(least, LoadWide(&values[first + i]));
      most = hn::Max(most, LoadWide(&values[first + i]));
    }
    widest = std::max(widest, hn::ReduceMax(kFloats, most) - hn::ReduceMin(kFloats, least));
  }
  const float unit = RoundedUp(widest / (15 * 127), /*fraction_bits=*/0);
  target.row_scales[0] = unit;
  for (int64_t first = 0; first < target.format.groups; first += kLanes) {
    Groups groups(&values[first * kRoundedGroup], unit);
    for (const float steps : kStepsTried) groups.Try(steps);
    groups.Write(first, target);
  }
  for (int64_t column = target.columns; column % kRoundedGroup != 0; ++column)
    target.SetCode(0, column, 0);
}

}  // namespace

void RoundWeightsKernel(const Tensor& row, const QuantizedRows& target) {
  const std::vector<float> values = WidenRow(row);
  const float largest = LargestMagnitude(values);
  if (!std::isfinite(largest)) {
    target.row_scales[0] = NAN;
  } else if (target.format.code == CodeType::kInt4) {
    RoundToNibbles(values, target);
  } else {
    RoundToBytes(values, largest, target);
  }
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(RoundWeightsKernel);

void RoundWeights(const Tensor& row, const QuantizedRows& target) {
  HWY_DYNAMIC_DISPATCH(RoundWeightsKernel)(row, target);
}

}  // namespace chorus::cpu
#endif
