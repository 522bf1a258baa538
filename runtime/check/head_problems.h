// Random cases of the operations that treat a row as heads or groups.
#pragma once

#include "runtime/check/problem.h"

namespace chorus::check {

struct GatedNormShape {
  enum class Gate { kNone, kSilu, kSigmoid };

  int tokens;
  int groups;
  int group_size;
  int weight_size;  // 0 for no norm
  Gate gate;
  float weight_shift = 0;
  bool in_place = false;
  bool weightless = false;  // there is a norm, though weight_size is 0

  int columns() const { return groups * group_size; }
};

class GatedNormProblem final : public Problem {
 public:
  static constexpr float kEpsilon = 1e-3F;

  GatedNormProblem(const GatedNormShape& sizes, Formats formats);

  std::string Describe() const override;

  GatedNormShape shape;
  Values values;
  Values weight;
  Values gates;

 private:
  WorkLimits Limits() const override { return {.tokens = shape.tokens}; }
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

struct CopyHeadsShape {
  int tokens;
  int heads;
  int size;
  int from_step;
  int to_step;

  int from_columns() const { return (heads - 1) * from_step + size; }
  int to_columns() const { return (heads - 1) * to_step + size; }
};

// The result is `to` after the copy.
class CopyHeadsProblem final : public Problem {
 public:
  CopyHeadsProblem(const CopyHeadsShape& sizes, Formats formats);

  std::string Describe() const override;

  CopyHeadsShape shape;
  Values from;
  Values to;

 private:
  WorkLimits Limits() const override { return {.tokens = shape.tokens}; }
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

}  // namespace chorus::check
