// What a quantization_config says, in one form for all methods.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "models/config/module_rules.h"
#include "runtime/weight_format.h"

namespace chorus {

// How some of a model's matrices are quantised.
struct QuantizationScheme {
  // The second tensor of scales that NVFP4 has, with one value for a matrix.
  enum class Global : uint8_t { kNone, kDivides, kMultiplies };

  CodeType code = CodeType::kFp8;
  // The rows and columns that share a scale. With no group size, each row or the matrix has one.
  int block_rows = 1;
  int group_size = 0;
  ScaleType scale = ScaleType::kF32;  // the likely type; the stored one counts
  Global global = Global::kNone;
  bool asymmetric = false;
  bool reordered = false;  // a stored index gives each column's group
  bool quantized_inputs = false;

  // Of a matrix that is stored just as this says.
  WeightFormat FormatFor(int64_t columns) const;
  bool operator==(const QuantizationScheme&) const = default;
};

struct QuantizationConfig {
  // How tensors are named and packed. kBlocks, gpt-oss's, is by row too, with an axis for a row's
  // groups. GPTQ's first format stores each zero less 1.
  enum class Packing : uint8_t { kByRow, kBlocks, kAwq, kGptqV1, kGptqV2 };
  static constexpr int kNotQuantized = -1;

  bool packs_rows() const { return packing == Packing::kByRow || packing == Packing::kBlocks; }

  Packing packing = Packing::kByRow;
  std::vector<QuantizationScheme> schemes;
  // These give a place in `schemes`, or kNotQuantized. The last two are for modules with no rule.
  ModuleRules rules;
  int of_projections = kNotQuantized;
  int of_head = kNotQuantized;
};

}  // namespace chorus
