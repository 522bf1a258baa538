// A random RescaleOp. The result is the values after it.
#pragma once

#include "runtime/check/problem.h"

namespace chorus::check {

struct RescaleShape {
  enum class Factors { kNone, kOne, kEach };

  int tokens;
  int columns;
  Factors factors = Factors::kNone;
  float growth = 0;
  float soft_cap = 0;
  bool fp32_values = false;
  bool fp32_factors = false;
};

class RescaleProblem final : public Problem {
 public:
  static constexpr int32_t kPeriod = 8;

  // The first two lie on either side of a period's end.
  static int32_t PositionOf(int token) { return kPeriod - 1 + token * token * token; }

  RescaleProblem(const RescaleShape& sizes, Formats formats);

  std::string Describe() const override;

  RescaleShape shape;
  Values values;
  Values factors;

 private:
  WorkLimits Limits() const override { return {.tokens = shape.tokens}; }
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

}  // namespace chorus::check
