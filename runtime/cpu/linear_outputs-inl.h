// Turns a product's sums into its outputs: bias, activation and gate. Included once for each
// target.
#if defined(CHORUS_RUNTIME_CPU_LINEAR_OUTPUTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef CHORUS_RUNTIME_CPU_LINEAR_OUTPUTS_INL_H
#undef CHORUS_RUNTIME_CPU_LINEAR_OUTPUTS_INL_H
#else
#define CHORUS_RUNTIME_CPU_LINEAR_OUTPUTS_INL_H
#endif

#include <hwy/cache_control.h>

#include <algorithm>

#include "runtime/cpu/simd-inl.h"
#include "runtime/cpu/tile_work.h"

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {

// A LinearOp on one part of its weight, for some rows of its tensors.
struct Product : LinearOp {
  int64_t tokens = input.rows;
  int64_t part = 0;
  const int32_t* routes = nullptr;  // the tokens' output rows; else they are the first ones
  int routes_per_input = 1;

  const float* InputOf(int64_t token) const {
    return input.row(routes != nullptr ? routes[token] / routes_per_input : token);
  }
  float* OutputOf(int64_t token) const {
    return output.row(routes != nullptr ? routes[token] : token);
  }
};

// The chance that a standard normal value is below x, to within 1e-7: formula 7.1.26 of Abramowitz
// and Stegun.
HWY_INLINE Vec NormalBelow(Vec x) {
  const Vec one = Splat(1.0F);
  const Vec t = hn::Div(one, hn::MulAdd(hn::Abs(x), Splat(0.3275911F * 0.70710678F), one));
  Vec series = Splat(1.061405429F / 2);
  CHORUS_UNROLL
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = hn::MulAdd(series, t, Splat(term / 2));
  }
  const Vec tail = hn::Mul(hn::Mul(series, t), ExpOfNegative(hn::Mul(hn::Mul(x, x), Splat(-0.5F))));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), tail, hn::Sub(one, tail));
}

// Comparisons keep a NaN, where Min and Max would differ between instruction sets.
HWY_INLINE Vec ShapedGate(const GateShape& shape, Vec gate, Vec up) {
  if (shape.limit > 0) {
    const Vec limit = Splat(shape.limit);
    gate = hn::IfThenElse(hn::Gt(gate, limit), limit, gate);
    up = hn::IfThenElse(hn::Gt(hn::Abs(up), limit), hn::CopySignToAbs(limit, up), up);
  }
  return hn::Mul(hn::Mul(gate, Sigmoid(hn::Mul(gate, Splat(shape.sharpness)))),
                 hn::Add(up, Splat(shape.up_shift)));
}

HWY_INLINE Vec Activate(Activation activation, Vec x) {
  switch (activation) {
    case Activation::kSilu:
      return hn::Mul(x, Sigmoid(x));
    case Activation::kGeluTanh: {
      // (1 + tanh(u)) / 2 is sigmoid(2u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
      const Vec slope = hn::MulAdd(hn::Mul(x, x), Splat(0.07135481627F), Splat(1.59576912161F));
      return hn::Mul(x, Sigmoid(hn::Mul(x, slope)));
    }
    case Activation::kRelu:
      return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), x);
    case Activation::kGelu:
      return hn::Mul(x, NormalBelow(x));
    case Activation::kSquaredRelu:
      return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kFloats)), hn::Mul(x, x));
    case Activation::kNone:
      break;
  }
  return x;
}

template <bool kGated>
void FinishRows(const Product& op, const float* sums, Range tokens, Range panels) {
  constexpr int64_t kRowsAhead = 8;
  constexpr int64_t kLineFloats = 16;
  // Copied, or each store would have them read again.
  const int64_t outputs = op.weight->outputs();
  const Activation activation = op.activation;
  const GateShape shape = op.gate_shape;
  const bool shaped = !shape.is_plain();
  const Vec scale = Splat(op.scale);
  const Range columns = panels * (kGated ? kHalfPanel : kPanelRows);
  const int64_t count = std::min(columns.end, outputs) - columns.begin;
  const float* bias = op.bias ? op.bias.row(0) + columns.begin : nullptr;
  for (int64_t token = tokens.begin; token < tokens.end; ++token, sums += kSumsStride) {
    float* output = op.OutputOf(token) + columns.begin;
    const float* later = op.OutputOf(std::min(token + kRowsAhead, tokens.end - 1)) + columns.begin;
    for (int64_t i = 0; i < count; i += kLanes) {
      if (i % kLineFloats == 0) hwy::Prefetch(later + i);
      const float* sum = sums + (kGated ? i / kHalfPanel * kPanelRows + i % kHalfPanel : i);
      Vec value = LoadWide(sum);
      if (bias != nullptr) value = hn::Add(value, LoadUpTo(bias + i, count - i));
      if constexpr (kGated) {
        Vec up = LoadWide(sum + kHalfPanel);
        if (bias != nullptr) up = hn::Add(up, LoadUpTo(bias + outputs + i, count - i));
        value = shaped ? ShapedGate(shape, value, up) : hn::Mul(Activate(activation, value), up);
      } else {
        value = Activate(activation, value);
      }
      StoreUpTo(hn::Mul(value, scale), output + i, count - i);
    }
  }
}

inline void Finish(const Product& op, const float* sums, Range tokens, Range panels) {
  (op.weight->gated ? FinishRows<true> : FinishRows<false>)(op, sums, tokens, panels);
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
