#include "runtime/check/rescale_problem.h"

#include <vector>

namespace chorus::check {

RescaleProblem::RescaleProblem(const RescaleShape& sizes, Formats formats) : shape(sizes) {
  std::mt19937 random(13);
  const int64_t count = int64_t{shape.tokens} * shape.columns;
  values = RandomValues(count, shape.fp32_values ? DType::kF32 : formats.activations, random, 3);
  if (shape.factors == RescaleShape::Factors::kNone) return;
  factors = RandomValues(shape.factors == RescaleShape::Factors::kEach ? count : 1,
                         shape.fp32_factors ? DType::kF32 : formats.activations, random);
}

std::string RescaleProblem::Describe() const {
  return absl::StrCat("Rescale (", shape.tokens, " x ", shape.columns,
                      shape.fp32_values ? " in fp32" : "", ", ", factors.size(), " factors",
                      shape.fp32_factors ? " in fp32" : "", shape.growth != 0 ? ", growth" : "",
                      shape.soft_cap > 0 ? ", soft cap" : "", ")");
}

absl::StatusOr<Values> RescaleProblem::Run(Workbench& bench) const {
  const auto put = [&](const Values& numbers, int64_t rows, bool fp32) {
    return fp32 ? bench.PutFloats(numbers, rows, layout) : bench.Put(numbers, rows, layout);
  };
  RescaleOp op{.growth = shape.growth, .period = kPeriod, .soft_cap = shape.soft_cap};
  ASSIGN_OR_RETURN(op.values, put(values, shape.tokens, shape.fp32_values));
  ASSIGN_OR_RETURN(op.factors,
                   put(factors, factors.size() == 1 ? 1 : shape.tokens, shape.fp32_factors));
  if (shape.growth != 0) {
    std::vector<PlannedToken> tokens(shape.tokens);
    for (int token = 0; token < shape.tokens; ++token) tokens[token].position = PositionOf(token);
    ASSIGN_OR_RETURN(op.tokens, bench.PutArray<PlannedToken>(tokens));
  }
  bench.backend().Rescale(op);
  return bench.Read(op.values);
}

}  // namespace chorus::check
