// What a product does to its sums, in double precision.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/ops.h"

namespace chorus::check {

// As in gpt-oss, but with a limit that random sums often pass.
inline constexpr GateShape kShapedGate{.limit = 1.5F, .sharpness = 1.702F, .up_shift = 1};

inline double Activate(Activation activation, double x) {
  switch (activation) {
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kGelu:
      return x * std::erfc(-x / std::sqrt(2.0)) / 2;
    case Activation::kSquaredRelu:
      return x < 0 ? 0 : x * x;
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::kRelu:
      return std::max(x, 0.0);
    case Activation::kNone:
      break;
  }
  return x;
}

// The two factors of an output.
inline double ShapedGate(Activation activation, const GateShape& shape, double gate) {
  if (shape.is_plain()) return Activate(activation, gate);
  if (shape.limit > 0) gate = std::min<double>(gate, shape.limit);
  return gate / (1 + std::exp(-shape.sharpness * gate));
}

inline double ShapedUp(const GateShape& shape, double up) {
  if (shape.limit > 0) up = std::clamp<double>(up, -shape.limit, shape.limit);
  return up + shape.up_shift;
}

// How steep the activation may be within `distance` of x.
inline double SteepestSlope(Activation activation, double x, double distance) {
  return activation == Activation::kSquaredRelu ? 2 * (std::abs(x) + distance) : 1.13;  // GELU's
}

}  // namespace chorus::check
