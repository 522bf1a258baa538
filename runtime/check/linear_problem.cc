#include "runtime/check/linear_problem.h"

#include <algorithm>
#include <cmath>

#include "runtime/check/random_codes.h"

namespace chorus::check {
namespace {

int Halves(const LinearShape& shape) { return shape.gated ? 2 : 1; }

std::string_view MentionActivation(Activation activation) {
  switch (activation) {
    case Activation::kSilu:
      return ", SiLU";
    case Activation::kGelu:
      return ", exact GELU";
    case Activation::kSquaredRelu:
      return ", squared ReLU";
    case Activation::kGeluTanh:
      return ", GELU";
    case Activation::kRelu:
      return ", ReLU";
    case Activation::kNone:
      break;
  }
  return "";
}

}  // namespace

std::string MentionEpilogue(bool gated, bool biased, Activation activation, GateShape gate_shape) {
  return absl::StrCat(gated ? ", gate" : "", biased ? ", bias" : "", MentionActivation(activation),
                      gate_shape.is_plain() ? "" : ", shaped");
}

LinearProblem::LinearProblem(const LinearShape& sizes, Formats formats)
    : shape(sizes), weight_dtype(formats.weights), tokens_at_once(sizes.tokens) {
  std::mt19937 random(shape.tokens + shape.outputs);
  const int64_t rows = Halves(shape) * shape.outputs;
  weights = RandomValues(rows * shape.inputs, formats.weights, random,
                         3 / std::sqrt(static_cast<float>(shape.inputs)));
  bias = RandomValues(shape.biased ? rows : 0, formats.activations, random);
  input = RandomValues(shape.tokens * shape.inputs, formats.activations, random);
}

std::string LinearProblem::Describe() const {
  return absl::StrCat(
      "Linear (", shape.tokens, " x ", shape.inputs, " -> ", shape.outputs,
      MentionEpilogue(shape.gated, shape.biased, shape.activation, shape.gate_shape),
      shape.fp32_output ? ", fp32 output" : "", Mention(format), ")");
}

WorkLimits LinearProblem::Limits() const {
  return {.tokens = tokens_at_once,
          .linear_inputs = shape.inputs,
          .linear_outputs = Halves(shape) * shape.outputs,
          .quantized_values = format.is_quantized() ? std::ssize(weights) : 0,
          .quantized_inputs = format.quantized_inputs};
}

Values LinearProblem::RowsFor(Range outputs, const Values& all) const {
  const int64_t width = std::ssize(all) / (Halves(shape) * shape.outputs);
  Values rows;
  for (int half = 0; half < Halves(shape); ++half) {
    const Range part = (outputs + half * shape.outputs) * width;
    rows.insert(rows.end(), all.begin() + part.begin, all.begin() + part.end);
  }
  return rows;
}

absl::StatusOr<Values> LinearProblem::Run(Workbench& bench) const {
  Backend& backend = bench.backend();
  const DType dtype = shape.fp32_output ? DType::kF32 : backend.activation_dtype();
  ASSIGN_OR_RETURN(const Tensor inputs, bench.Put(input, shape.tokens, layout));
  ASSIGN_OR_RETURN(const Tensor output,
                   bench.NewTensor(shape.tokens, shape.outputs, dtype, layout));
  for (int slice = 0; slice < slices; ++slice) {
    const Range columns = Share(shape.outputs, slice, slices);
    ASSIGN_OR_RETURN(const Tensor biases, bench.Put(RowsFor(columns, bias), 1, layout));
    ASSIGN_OR_RETURN(const Matrix matrix,
                     bench.PutMatrix(RowsFor(columns, weights),
                                     {Halves(shape) * columns.size(), shape.inputs, weight_dtype,
                                      shape.gated, /*parts=*/1, format}));
    for (int64_t first = 0; first < shape.tokens; first += tokens_at_once) {
      const Range rows{first, std::min(first + tokens_at_once, shape.tokens)};
      backend.Linear({inputs.Rows(rows), &matrix, biases, shape.activation, shape.scale,
                      output.Rows(rows).Columns(columns), /*next_format=*/{}, shape.gate_shape});
    }
    RETURN_IF_ERROR(backend.Finish());  // before the matrix goes
  }
  return bench.Read(output);
}

}  // namespace chorus::check
