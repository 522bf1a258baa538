#include "runtime/check/head_problems.h"

namespace chorus::check {

GatedNormProblem::GatedNormProblem(const GatedNormShape& sizes, Formats formats) : shape(sizes) {
  std::mt19937 random(11);
  const int64_t count = int64_t{shape.tokens} * shape.columns();
  values = RandomValues(count, formats.activations, random);
  weight = RandomValues(shape.weight_size, formats.activations, random);
  if (shape.gate != GatedNormShape::Gate::kNone) {
    gates = RandomValues(count, formats.activations, random, 3);
  }
}

std::string GatedNormProblem::Describe() const {
  constexpr const char* kGateNames[] = {"no gate", "SiLU", "sigmoid"};
  return absl::StrCat("GatedNorm (", shape.tokens, " x ", shape.groups, " x ", shape.group_size,
                      ", ", shape.weight_size, " weights, ",
                      kGateNames[static_cast<int>(shape.gate)], shape.in_place ? ", in place" : "",
                      shape.weightless ? ", weightless norm" : "", ")");
}

absl::StatusOr<Values> GatedNormProblem::Run(Workbench& bench) const {
  GatedNormOp op{.norm = {.epsilon = kEpsilon,
                          .weight_shift = shape.weight_shift,
                          .weightless = shape.weightless},
                 .group = weight.empty() && !shape.weightless ? 0 : shape.group_size,
                 .silu_gate = shape.gate == GatedNormShape::Gate::kSilu};
  ASSIGN_OR_RETURN(op.values, bench.Put(values, shape.tokens, layout));
  ASSIGN_OR_RETURN(op.norm.weight, bench.Put(weight, 1, layout));
  ASSIGN_OR_RETURN(op.gate, bench.Put(gates, shape.tokens, layout));
  op.output = op.values;
  if (!shape.in_place) {
    ASSIGN_OR_RETURN(op.output,
                     bench.NewTensor(shape.tokens, shape.columns(), op.values.dtype, layout));
  }
  bench.backend().GatedNorm(op);
  return bench.Read(op.output);
}

CopyHeadsProblem::CopyHeadsProblem(const CopyHeadsShape& sizes, Formats formats) : shape(sizes) {
  std::mt19937 random(12);
  from = RandomValues(shape.tokens * shape.from_columns(), formats.activations, random);
  to = RandomValues(shape.tokens * shape.to_columns(), formats.activations, random);
}

std::string CopyHeadsProblem::Describe() const {
  return absl::StrCat("CopyHeads (", shape.tokens, " x ", shape.heads, " x ", shape.size,
                      ", from steps of ", shape.from_step, " to steps of ", shape.to_step, ")");
}

absl::StatusOr<Values> CopyHeadsProblem::Run(Workbench& bench) const {
  CopyHeadsOp op{.heads = shape.heads,
                 .size = shape.size,
                 .from_step = shape.from_step,
                 .to_step = shape.to_step};
  ASSIGN_OR_RETURN(op.from, bench.Put(from, shape.tokens, layout));
  ASSIGN_OR_RETURN(op.to, bench.Put(to, shape.tokens, layout));
  bench.backend().CopyHeads(op);
  return bench.Read(op.to);
}

}  // namespace chorus::check
