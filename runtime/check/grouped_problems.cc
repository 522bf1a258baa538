#include "runtime/check/grouped_problems.h"

#include <algorithm>
#include <cmath>

#include "runtime/check/linear_problem.h"
#include "runtime/check/random_codes.h"

namespace chorus::check {
namespace {

Values RandomWeights(int64_t rows, int64_t inputs, DType dtype, std::mt19937& random) {
  return RandomValues(rows * inputs, dtype, random, 2 / std::sqrt(static_cast<float>(inputs)));
}

absl::StatusOr<Tensor> NewOutput(Workbench& bench, int64_t rows, int64_t columns, Layout layout) {
  ASSIGN_OR_RETURN(const Tensor output,
                   bench.NewTensor(rows, columns, bench.backend().activation_dtype(), layout));
  bench.Write(Values(rows * columns, kUntouched), output);
  return output;
}

}  // namespace

ExpertLinearProblem::ExpertLinearProblem(const ExpertLinearShape& sizes, Formats formats)
    : shape(sizes),
      weight_dtype(formats.weights),
      routes(RandomRoutes(sizes.routing)),
      tokens_at_once(sizes.routing.tokens) {
  std::mt19937 random(shape.inputs + shape.outputs);
  weights = RandomWeights(shape.routing.held.size() * shape.halves() * shape.outputs, shape.inputs,
                          weight_dtype, random);
  input = RandomValues(shape.routing.routes() / shape.routes_per_input() * shape.inputs,
                       formats.activations, random);
  bias = RandomValues(shape.biased ? std::ssize(weights) / shape.inputs : 0, formats.activations,
                      random);
}

std::string ExpertLinearProblem::Describe() const {
  return absl::StrCat(
      "ExpertLinear (", shape.routing.Describe(), ", ", shape.inputs, " -> ", shape.outputs,
      MentionEpilogue(shape.gated, shape.biased, shape.activation, shape.gate_shape),
      Mention(format), ")");
}

WorkLimits ExpertLinearProblem::Limits() const {
  return {.routes = reserved_routes.value_or(int64_t{tokens_at_once} * shape.routing.top_k),
          .expert_inputs = shape.inputs,
          .expert_outputs = shape.halves() * shape.outputs,
          .quantized_inputs = format.quantized_inputs};
}

Values ExpertLinearProblem::RowsFor(Range parts, Range columns, const Values& all,
                                    int64_t width) const {
  Values rows;
  for (int64_t half = parts.begin * shape.halves(); half < parts.end * shape.halves(); ++half) {
    const Range values = (columns + half * shape.outputs) * width;
    rows.insert(rows.end(), all.begin() + values.begin, all.begin() + values.end);
  }
  return rows;
}

absl::Status ExpertLinearProblem::RunShare(Workbench& bench, Range parts, Range columns,
                                           const Tensor& inputs, const Tensor& output) const {
  const Values rows = RowsFor(parts, columns, weights, shape.inputs);
  ASSIGN_OR_RETURN(const Tensor biases,
                   bench.Put(RowsFor(parts, columns, bias, shape.biased ? 1 : 0), 1, layout));
  ASSIGN_OR_RETURN(const Matrix matrix,
                   bench.PutMatrix(rows, {shape.halves() * columns.size(), shape.inputs,
                                          weight_dtype, shape.gated, parts.size(), format}));
  for (int first = 0; first < shape.routing.tokens; first += tokens_at_once) {
    const Range tokens{first, std::min(first + tokens_at_once, shape.routing.tokens)};
    const Range batch = tokens * shape.routing.top_k;
    ASSIGN_OR_RETURN(const SortedRoutes sorted,
                     PutSorted(bench, std::span(routes).subspan(batch.begin, batch.size()),
                               parts + shape.routing.held.begin));
    bench.backend().ExpertLinear({inputs.Rows(shape.first ? tokens : batch),
                                  shape.routes_per_input(), &matrix, sorted, shape.activation,
                                  output.Rows(batch).Columns(columns), /*all_experts=*/0, biases,
                                  shape.gate_shape});
  }
  return bench.backend().Finish();  // before the matrix goes
}

absl::StatusOr<Values> ExpertLinearProblem::Run(Workbench& bench) const {
  ASSIGN_OR_RETURN(const Tensor inputs, bench.Put(input, std::ssize(input) / shape.inputs, layout));
  ASSIGN_OR_RETURN(const Tensor output,
                   NewOutput(bench, shape.routing.routes(), shape.outputs, layout));
  for (int share = 0; share < expert_shares; ++share) {
    for (int slice = 0; slice < slices; ++slice) {
      RETURN_IF_ERROR(RunShare(bench, Share(shape.routing.held.size(), share, expert_shares),
                               Share(shape.outputs, slice, slices), inputs, output));
    }
  }
  return bench.Read(output);
}

HeadLinearProblem::HeadLinearProblem(const HeadLinearShape& sizes, Formats formats)
    : shape(sizes), weight_dtype(formats.weights), tokens_at_once(sizes.tokens) {
  std::mt19937 random(shape.inputs + shape.outputs);
  weights = RandomWeights(shape.heads * shape.outputs, shape.inputs, weight_dtype, random);
  input = RandomValues(shape.tokens * shape.heads * shape.input_step, formats.activations, random);
  for (int64_t i = 0; i < std::ssize(input); ++i) {
    if (i % shape.input_step >= shape.inputs) input[i] = NAN;
  }
}

std::string HeadLinearProblem::Describe() const {
  return absl::StrCat("HeadLinear (", shape.tokens, " x ", shape.heads, " heads of ", shape.inputs,
                      " -> ", shape.outputs, ")");
}

WorkLimits HeadLinearProblem::Limits() const {
  return {.tokens = tokens_at_once, .linear_inputs = shape.inputs, .heads = shape.heads};
}

absl::StatusOr<Values> HeadLinearProblem::Run(Workbench& bench) const {
  ASSIGN_OR_RETURN(const Tensor inputs, bench.Put(input, shape.tokens, layout));
  ASSIGN_OR_RETURN(const Tensor output,
                   NewOutput(bench, shape.tokens, shape.heads * shape.output_step, layout));
  for (int share = 0; share < head_shares; ++share) {
    const Range heads = Share(shape.heads, share, head_shares);
    const Range values = heads * (shape.outputs * shape.inputs);
    ASSIGN_OR_RETURN(
        const Matrix matrix,
        bench.PutMatrix(std::span(weights).subspan(values.begin, values.size()),
                        {shape.outputs, shape.inputs, weight_dtype, false, heads.size()}));
    for (int64_t first = 0; first < shape.tokens; first += tokens_at_once) {
      const Range rows{first, std::min(first + tokens_at_once, shape.tokens)};
      bench.backend().HeadLinear(
          {inputs.Rows(rows).Columns(heads * shape.input_step), shape.input_step, &matrix,
           output.Rows(rows).Columns(heads * shape.output_step), shape.output_step});
    }
    RETURN_IF_ERROR(bench.backend().Finish());  // before the matrix goes
  }
  return bench.Read(output);
}

}  // namespace chorus::check
