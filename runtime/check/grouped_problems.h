// Random products whose weight has a part for each expert, or for each head.
#pragma once

#include <optional>
#include <vector>

#include "runtime/check/routing_problems.h"

namespace chorus::check {

// What an output holds beforehand, and so wherever the operation has nothing to write.
inline constexpr float kUntouched = 7;

struct ExpertLinearShape {
  RouteShape routing;
  int64_t inputs;
  int64_t outputs;
  // An expert's first product reads its token's row, and its second reads its route's.
  bool first = true;
  bool gated = first;
  Activation activation = first ? Activation::kSilu : Activation::kNone;
  bool biased = false;
  GateShape gate_shape;

  int routes_per_input() const { return first ? routing.top_k : 1; }
  int halves() const { return gated ? 2 : 1; }
};

// Sorts the routes and multiplies. The result is [routes, outputs].
class ExpertLinearProblem final : public Problem {
 public:
  ExpertLinearProblem(const ExpertLinearShape& sizes, Formats formats);

  std::string Describe() const override;

  ExpertLinearShape shape;
  DType weight_dtype;
  WeightFormat format;  // see Workbench::PutMatrix
  std::vector<Route> routes;
  Values weights;  // [held experts, halves, outputs, inputs]
  Values bias;     // one for each of those rows, or none
  Values input;

  // The work may be cut into several products, as batches and ranks cut it.
  int tokens_at_once;
  int expert_shares = 1;
  int slices = 1;  // of the outputs
  // For fewer than a product has, so that a kernel's scratch memory runs short.
  std::optional<int64_t> reserved_routes;

 private:
  WorkLimits Limits() const override;
  absl::StatusOr<Values> Run(Workbench& bench) const override;
  // `parts` counts from the first held expert. This gives their rows of `weights` or `bias`.
  Values RowsFor(Range parts, Range columns, const Values& all, int64_t width) const;
  absl::Status RunShare(Workbench& bench, Range parts, Range columns, const Tensor& inputs,
                        const Tensor& output) const;
};

struct HeadLinearShape {
  int64_t tokens;
  int64_t heads;
  int64_t inputs;
  int64_t outputs;
  int64_t input_step = inputs;
  int64_t output_step = outputs;
};

// The result is [tokens, heads * output_step].
class HeadLinearProblem final : public Problem {
 public:
  HeadLinearProblem(const HeadLinearShape& sizes, Formats formats);

  std::string Describe() const override;

  HeadLinearShape shape;
  DType weight_dtype;
  Values weights;  // [heads, outputs, inputs]
  Values input;    // [tokens, heads * input_step], with NaN between the heads

  int64_t tokens_at_once;
  int head_shares = 1;

 private:
  WorkLimits Limits() const override;
  absl::StatusOr<Values> Run(Workbench& bench) const override;
};

}  // namespace chorus::check
