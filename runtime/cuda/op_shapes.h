// What decides which kernels can run a heavy op, and which of them is fastest. An op also has a
// size, which changes from step to step.
#pragma once

#include <string>
#include <variant>

#include "runtime/expert_ops.h"
#include "runtime/recurrence_op.h"

namespace chorus::cuda {

// The libraries' FP8 products take a scale for each row, or for each block of this many columns.
inline constexpr int kFp8Block = 128;
// Their rows of codes are a multiple of this long.
inline constexpr int kFp8Alignment = 16;

constexpr bool FitsFp8Products(const WeightFormat& format) {
  return format.code == CodeType::kFp8 && (format.groups == 0 || format.group_size == kFp8Block);
}

// What the choice of a kernel knows of a weight's format. Trials come before the weights load, so
// it leaves out what a model's config doesn't tell.
struct WeightKind {
  static constexpr int32_t kMapped = -1;

  CodeType code = CodeType::kNone;
  bool fp8_inputs = false;  // the format allows them, and FitsFp8Products
  int32_t group_size = 0;   // 0 with only row scales

  // One of the formats of this kind.
  WeightFormat FormatFor(int64_t columns) const;
  bool operator==(const WeightKind&) const = default;
};

WeightKind KindOf(const WeightFormat& format);

// Its size counts tokens.
struct ProductShape {
  DType dtype;  // of the weight
  int64_t inputs;
  int64_t rows;  // of the weight
  bool gated;
  bool biased;
  bool fp32_output;
  Activation activation;
  // cuBLASLt's algorithms depend on these too.
  int64_t input_stride;
  int64_t output_stride;
  WeightKind weight;
  GateShape gate_shape;

  bool operator==(const ProductShape&) const = default;
};

// Its size counts routes, those to other ranks' experts too.
struct ExpertsShape {
  DType dtype;
  int64_t experts;
  int64_t all_experts;
  int64_t inputs;
  int64_t rows;
  bool gated;
  Activation activation;
  int routes_per_input;
  WeightKind weight;
  bool biased;
  GateShape gate_shape;

  bool operator==(const ExpertsShape&) const = default;
};

// An AttentionOp is two ops, whose kernels are chosen apart: one for the decoding tokens of a step,
// and one for its prompts. Their size counts those tokens.
struct AttentionShape {
  bool decoding;
  DType dtype;  // of the cache
  CacheKind kind;
  int heads;
  int kv_heads;
  int heads_per_kv;
  int head_offset;
  int head_dim;
  int value_dim;
  int window;
  int expanded_key_dim;  // these two are 0 without a LatentExpansion
  int expanded_value_dim;
  CodeType code;  // of the cache
  bool sinks;

  KvCacheView cache() const { return {nullptr, dtype, kv_heads, head_dim, value_dim, kind, code}; }
  bool operator==(const AttentionShape&) const = default;
};

// Its size counts the tokens of a step that has prompts.
struct ScanShape {
  DType dtype;
  RecurrenceRule rule;
  int heads;
  int key_heads;
  int key_dim;
  int value_dim;
  int conv_width;
  int heads_per_key;
  int head_offset;

  RecurrentShape sizes() const { return {rule, heads, key_heads, key_dim, value_dim, conv_width}; }
  bool operator==(const ScanShape&) const = default;
};

// Trivially copyable, so that processes of the same program can exchange it as bytes.
using OpShape = std::variant<ProductShape, ExpertsShape, AttentionShape, ScanShape>;

ProductShape ShapeOf(const LinearOp& op);
ExpertsShape ShapeOf(const ExpertLinearOp& op);
AttentionShape ShapeOf(const AttentionOp& op, bool decoding);
ScanShape ShapeOf(const RecurrenceOp& op);

// "Linear (bf16, 2560 -> 19456, gated, SiLU)". Different shapes have different texts.
std::string Describe(const OpShape& shape);
// What its size counts: "tokens" or "routes".
const char* UnitOf(const OpShape& shape);

}  // namespace chorus::cuda
