// Checkpoints that hold all experts of a layer in one tensor, and where each one's matrices lie.
#pragma once

#include <vector>

#include "models/checkpoint/checkpoint.h"
#include "models/decoder/configs/experts_config.h"

namespace chorus {

// One expert's matrix or bias within a stacked tensor.
struct StackedPart {
  absl::Status Read(const Checkpoint& stored, std::string_view tensor, Range rows, Range columns,
                    std::span<std::byte> values) const;
  // It is not transposed.
  absl::Status ReadQuantized(const Checkpoint& stored, std::string_view tensor, Range rows,
                             const QuantizedRows& target) const;

  std::string name;  // that it would have by itself; it follows the layer's prefix
  std::vector<int64_t> shape;
  std::vector<int64_t> stacked_shape;
  int64_t first_row = 0;  // of its expert, if all dimensions but the last count as rows
  bool transposed = false;
  // Its outputs are every `output_step`-th of its expert's, from `first_output` on.
  int64_t first_output = 0;
  int64_t output_step = 1;
};

// Empty if `name`, which follows a layer's prefix, is no stacked tensor of these experts.
// gpt-oss's matrices are not transposed when they are `packed` in MXFP4.
std::vector<StackedPart> UnstackExperts(std::string_view name, const ExpertsConfig& experts,
                                        int64_t hidden, bool packed);

}  // namespace chorus
