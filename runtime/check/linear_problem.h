// A random matrix product. Its result is [tokens, outputs].
#pragma once

#include "runtime/check/problem.h"

namespace chorus::check {

struct LinearShape {
  int64_t tokens;
  int64_t inputs;
  int64_t outputs;
  bool gated = false;
  bool biased = false;
  Activation activation = Activation::kNone;
  float scale = 1;
  bool fp32_output = false;
  GateShape gate_shape;
};

// ", gate, bias, SiLU", for a problem's description.
std::string MentionEpilogue(bool gated, bool biased, Activation activation, GateShape gate_shape);

class LinearProblem final : public Problem {
 public:
  LinearProblem(const LinearShape& sizes, Formats formats);

  std::string Describe() const override;

  LinearShape shape;
  DType weight_dtype;
  WeightFormat format;  // see Workbench::PutMatrix
  Values weights;       // [outputs, inputs], after as many rows of the gate if there is one
  Values bias;          // one for each of those rows, or none
  Values input;

  // The work may be cut into several products, as batches and ranks cut it.
  int64_t tokens_at_once;
  int slices = 1;  // of the outputs

 private:
  WorkLimits Limits() const override;
  absl::StatusOr<Values> Run(Workbench& bench) const override;
  // The rows of `weights` or `bias` that some of the outputs need.
  Values RowsFor(Range outputs, const Values& all) const;
};

}  // namespace chorus::check
