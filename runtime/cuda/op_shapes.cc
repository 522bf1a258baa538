#include "runtime/cuda/op_shapes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace chorus::cuda {
namespace {

static_assert(std::is_trivially_copyable_v<OpShape>);

std::string Detail(bool applies, const auto&... words) {
  return applies ? absl::StrCat(", ", words...) : "";
}

std::string DescribeEpilogue(bool gated, Activation activation) {
  constexpr const char* kNames[] = {"", "SiLU", "GELU", "ReLU"};
  return Detail(gated, "gated") +
         Detail(activation != Activation::kNone, kNames[static_cast<int>(activation)]);
}

struct ShapeDescriber {
  std::string operator()(const ProductShape& shape) const {
    const int64_t outputs = shape.gated ? shape.rows / 2 : shape.rows;
    const bool dense = shape.input_stride == shape.inputs && shape.output_stride == outputs;
    return absl::StrCat(
        "Linear (", NameOf(shape.dtype), ", ", shape.inputs, " -> ", outputs,
        DescribeEpilogue(shape.gated, shape.activation), Detail(shape.biased, "bias"),
        Detail(shape.fp32_output, "fp32 output"),
        Detail(!dense, "strides ", shape.input_stride, " and ", shape.output_stride), ")");
  }

  std::string operator()(const ExpertsShape& shape) const {
    return absl::StrCat(
        "ExpertLinear (", NameOf(shape.dtype), ", ", shape.experts, " of ", shape.all_experts,
        " experts, ", shape.inputs, " -> ", shape.gated ? shape.rows / 2 : shape.rows,
        DescribeEpilogue(shape.gated, shape.activation),
        Detail(shape.routes_per_input > 1, shape.routes_per_input, " for a token"), ")");
  }

  std::string operator()(const AttentionShape& shape) const {
    return absl::StrCat("Attention for ", shape.decoding ? "decoding" : "prompts", " (",
                        NameOf(shape.dtype), ", ", shape.heads, " x ", shape.head_dim,
                        " in groups of ", shape.heads_per_kv,
                        Detail(shape.head_offset > 0, "from head ", shape.head_offset),
                        Detail(shape.kind == CacheKind::kLatents, "latents"),
                        Detail(shape.value_dim != shape.head_dim, "values of ", shape.value_dim),
                        Detail(shape.window > 0, "window ", shape.window),
                        Detail(shape.expanded_key_dim > 0, "expanded to ", shape.expanded_key_dim,
                               " and ", shape.expanded_value_dim),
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
          .output_stride = op.output.stride};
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
          .routes_per_input = op.routes_per_input};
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
                       .window = op.window};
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
