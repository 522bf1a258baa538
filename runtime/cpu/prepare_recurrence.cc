#include <algorithm>
#include <cmath>

#include "runtime/cpu/recurrence.h"
#include "runtime/cpu/rowwise.h"
#include "runtime/cpu/targets.h"
#include "runtime/recurrence_layout.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/prepare_recurrence.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

Vec Exp(Vec x) {
  const Vec small = ExpOfNegative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(hn::Gt(x, hn::Zero(kFloats)), hn::Div(Splat(1.0F), small), small);
}

void Convolve(const Batch& batch, const RecurrenceOp& op, int64_t index) {
  const RecurrenceLayout layout{op.shape};
  const PlannedToken& token = batch.tokens[index];
  const int taps = std::min(layout.conv_width, token.position + 1);
  const float* inputs[kMaxConvWidth];
  const float* weights[kMaxConvWidth];
  for (int back = 0; back < taps; ++back) {
    inputs[back] = HasNeighbour(batch.tokens, index, -back)
                       ? op.input.row(index - back)
                       : op.states.row(token.seat) + layout.History(token.position - back);
    weights[back] = op.conv_weight.row(layout.conv_width - 1 - back);
  }
  const float* bias = op.conv_bias ? op.conv_bias.row(0) : nullptr;
  float* output = op.scratch.row(index);
  const int64_t count = layout.channels();
  for (int64_t i = 0; i < count; i += kLanes) {
    Vec sum = bias != nullptr ? LoadUpTo(bias + i, count - i) : hn::Zero(kFloats);
    for (int back = 0; back < taps; ++back) {
      sum = hn::MulAdd(LoadUpTo(inputs[back] + i, count - i),
                       LoadUpTo(weights[back] + i, count - i), sum);
    }
    StoreUpTo(hn::Mul(sum, Sigmoid(sum)), output + i, count - i);
  }
}

void ScaleToLength(float* values, int64_t count, float length) {
  const float squares = OrderedSum(count, [&](int64_t i, Vec sum) HWY_ATTR {
    const Vec value = LoadUpTo(values + i, count - i);
    return hn::MulAdd(value, value, sum);
  });
  const Vec scale = Splat(length / std::sqrt(squares + kDeltaNormEpsilon));
  for (int64_t i = 0; i < count; i += kLanes) {
    StoreUpTo(hn::Mul(LoadUpTo(values + i, count - i), scale), values + i, count - i);
  }
}

void NormalizeQueriesAndKeys(const RecurrenceLayout& layout, float* row) {
  const float query_length = 1.0F / std::sqrt(static_cast<float>(layout.key_dim));
  for (int head = 0; head < layout.key_heads; ++head) {
    ScaleToLength(row + layout.Query(head), layout.key_dim, query_length);
    ScaleToLength(row + layout.Key(head), layout.key_dim, 1.0F);
  }
}

void FindDecaysAndGains(const RecurrenceOp& op, int64_t index) {
  const RecurrenceLayout layout{op.shape};
  const Vec least = Splat(op.least_step);
  const Vec most = Splat(op.most_step);
  for (int head = 0; head < layout.heads; head += kLanes) {
    const int left = layout.heads - head;
    Vec step = Softplus(hn::Add(LoadUpTo(op.steps.row(index) + head, left),
                                LoadUpTo(op.step_bias.row(0) + head, left)));
    // Unlike Min and Max, these keep a NaN.
    step = hn::IfThenElse(hn::Lt(step, least), least, step);
    step = hn::IfThenElse(hn::Gt(step, most), most, step);
    const Vec rate = Exp(LoadUpTo(op.log_rates.row(0) + head, left));
    const Vec gain = layout.rule == RecurrenceRule::kMamba2
                         ? step
                         : Sigmoid(LoadUpTo(op.betas.row(index) + head, left));
    float* row = op.scratch.row(index);
    StoreUpTo(ExpOfNegative(hn::Neg(hn::Mul(rate, step))), row + layout.Decay(head), left);
    StoreUpTo(gain, row + layout.Gain(head), left);
  }
}

}  // namespace

void PrepareRecurrenceKernel(const Batch& batch, const RecurrenceOp& op, ThreadPool& pool) {
  const RecurrenceLayout layout{op.shape};
  pool.Run(op.input.rows, [&](int64_t index, int) {
    Convolve(batch, op, index);
    if (layout.rule == RecurrenceRule::kGatedDelta) {
      NormalizeQueriesAndKeys(layout, op.scratch.row(index));
    }
    FindDecaysAndGains(op, index);
  });
  // Only now has every token read the old history.
  ForEachToken(op.input.rows, pool, [&](int64_t index) {
    if (HasNeighbour(batch.tokens, index, layout.conv_width - 1)) return;
    const PlannedToken& token = batch.tokens[index];
    std::copy_n(op.input.row(index), layout.channels(),
                op.states.row(token.seat) + layout.History(token.position));
  });
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(PrepareRecurrenceKernel);

void PrepareRecurrence(const Batch& batch, const RecurrenceOp& op, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(PrepareRecurrenceKernel)(batch, op, pool);
}

}  // namespace chorus::cpu
#endif
