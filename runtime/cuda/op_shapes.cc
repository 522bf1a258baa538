#include "runtime/cuda/op_shapes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace chorus::cuda {
namespace {

static_assert(std::is_trivially_copyable_v<OpShape>);

std::string Detail(bool applies, const auto&... words) {
  return applies ? absl::StrCat(", ", words...) : "";
}

std::string DescribeEpilogue(bool gated, Activation activation, GateShape gate) {
  constexpr const char* kNames[] = {"", "SiLU", "GELU", "ReLU", "exact GELU", "squared ReLU"};
  return Detail(gated, "gated") +
         Detail(activation != Activation::kNone, kNames[static_cast<int>(activation)]) +
         Detail(gate.limit > 0, "limit ", gate.limit) +
         Detail(gate.sharpness != 1, "sharpness ", gate.sharpness) +
         Detail(gate.up_shift != 0, "shift ", gate.up_shift);
}

std::string DescribeWeight(DType dtype, WeightKind kind) {
  if (kind.code == CodeType::kNone) return std::string(NameOf(dtype));
  std::string text = absl::StrCat(NameOf(dtype), ", ", NameOf(kind.code), " weights");
  if (kind.group_size == WeightKind::kMapped) text += " in mapped groups";
  if (kind.group_size > 0) absl::StrAppend(&text, " in groups of ", kind.group_size);
  return text + Detail(kind.fp8_inputs, "fp8 inputs");
}

struct ShapeDescriber {
  std::string operator()(const ProductShape& shape) const {
    const int64_t outputs = shape.gated ? shape.rows / 2 : shape.rows;
    const bool dense = shape.input_stride == shape.inputs && shape.output_stride == outputs;
    return absl::StrCat(
        "Linear (", DescribeWeight(shape.dtype, shape.weight), ", ", shape.inputs, " -> ", outputs,
        DescribeEpilogue(shape.gated, shape.activation, shape.gate_shape),
        Detail(shape.biased, "bias"), Detail(shape.fp32_output, "fp32 output"),
        Detail(!dense, "strides ", shape.input_stride, " and ", shape.output_stride), ")");
  }

  std::string operator()(const ExpertsShape& shape) const {
    return absl::StrCat("ExpertLinear (", DescribeWeight(shape.dtype, shape.weight), ", ",
                        shape.experts, " of ", shape.all_experts, " experts, ", shape.inputs,
                        " -> ", shape.gated ? shape.rows / 2 : shape.rows,
                        DescribeEpilogue(shape.gated, shape.activation, shape.gate_shape),
                        Detail(shape.biased, "bias"),
                        Detail(shape.routes_per_input > 1, shape.routes_per_input, " for a token"),
                        ")");
  }

  std::string operator()(const AttentionShape& shape) const {
    return absl::StrCat(
        "Attention for ", shape.decoding ? "decoding" : "prompts", " (", NameOf(shape.dtype), ", ",
        shape.heads, " x ", shape.head_dim, " in groups of ", shape.heads_per_kv,
        Detail(shape.head_offset > 0, "from head ", shape.head_offset),
        Detail(shape.kind == CacheKind::kLatents, "latents"),
        Detail(shape.value_dim != shape.head_dim, "values of ", shape.value_dim),
        Detail(shape.code != CodeType::kNone, NameOf(shape.code), " cache"),
        Detail(shape.window > 0, "window ", shape.window), Detail(shape.sinks, "sinks"),
        Detail(shape.expanded_key_dim > 0, "expanded to ", shape.expanded_key_dim, " and ",
               shape.expanded_value_dim),
        ")");
  }

  std::string operator()(const ScanShape& shape) const {
    return absl::StrCat("Recur (", NameOf(shape.dtype), ", ",
                        shape.rule == RecurrenceRule::kMamba2 ? "Mamba-2" : "Gated DeltaNet", ", ",
                        shape.heads, " x ", shape.key_dim, " x ", shape.value_dim, " in groups of ",
                        shape.heads_per_key,
                        Detail(shape.head_offset > 0, "from head ", shape.head_offset), ", width ",
                        shape.conv_width, ")");
  }
};

}  // namespace

WeightFormat WeightKind::FormatFor(int64_t columns) const {
  constexpr int kUsualGroupSize = 128;
  const int64_t size = group_size == kMapped ? kUsualGroupSize : group_size;
  return {.code = code,
          .scale = code == CodeType::kFp8 ? ScaleType::kF32 : ScaleType::kBF16,
          .quantized_inputs = fp8_inputs,
          .groups = size == 0 ? 0 : static_cast<int32_t>(CeilDiv(columns, size)),
          .group_size = std::max(group_size, 0)};
}

WeightKind KindOf(const WeightFormat& format) {
  if (!format.is_quantized()) return {};
  const int32_t regular_size = format.groups > 0 ? format.group_size : 0;
  return {format.code, format.quantized_inputs && FitsFp8Products(format),
          format.is_mapped() ? WeightKind::kMapped : regular_size};
}

ProductShape ShapeOf(const LinearOp& op) {
  const Matrix& weight = *op.weight;
  return {.dtype = weight.dtype,
          .inputs = weight.columns,
          .rows = weight.rows,
          .gated = weight.gated,
          .biased = static_cast<bool>(op.bias),
          .fp32_output = op.output.dtype != op.input.dtype,
          .activation = op.activation,
          .input_stride = op.input.stride,
          .output_stride = op.output.stride,
          .weight = KindOf(weight.format),
          .gate_shape = op.gate_shape};
}

ExpertsShape ShapeOf(const ExpertLinearOp& op) {
  const Matrix& weight = *op.weight;
  return {.dtype = weight.dtype,
          .experts = weight.parts,
          .all_experts = std::max(op.all_experts, weight.parts),
          .inputs = weight.columns,
          .rows = weight.rows,
          .gated = weight.gated,
          .activation = op.activation,
          .routes_per_input = op.routes_per_input,
          .weight = KindOf(weight.format),
          .biased = static_cast<bool>(op.bias),
          .gate_shape = op.gate_shape};
}

AttentionShape ShapeOf(const AttentionOp& op, bool decoding) {
  const KvCacheView& cache = op.cache;
  AttentionShape shape{.decoding = decoding,
                       .dtype = cache.dtype,
                       .kind = cache.kind,
                       .heads = op.heads,
                       .kv_heads = cache.heads,
                       .heads_per_kv = op.heads_per_kv,
                       .head_offset = op.head_offset,
                       .head_dim = cache.head_dim,
                       .value_dim = cache.value_dim,
                       .window = op.window,
                       .code = cache.code,
                       .sinks = static_cast<bool>(op.sinks)};
  if (!decoding && op.expansion.key_up != nullptr) {
    shape.expanded_key_dim = static_cast<int>(op.expansion.queries.columns / op.heads);
    shape.expanded_value_dim = static_cast<int>(op.expansion.value_up->rows);
  }
  return shape;
}

ScanShape ShapeOf(const RecurrenceOp& op) {
  const RecurrentShape& sizes = op.shape;
  return {op.input.dtype,  sizes.rule,       sizes.heads,      sizes.key_heads, sizes.key_dim,
          sizes.value_dim, sizes.conv_width, op.heads_per_key, op.head_offset};
}

std::string Describe(const OpShape& shape) { return std::visit(ShapeDescriber(), shape); }

const char* UnitOf(const OpShape& shape) {
  return std::holds_alternative<ExpertsShape>(shape) ? "routes" : "tokens";
}

}  // namespace chorus::cuda
