// Stored tensors, found by their Hugging Face names and read a slice at a time.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "parallel/range.h"
#include "runtime/dtype.h"
#include "runtime/weight_format.h"

namespace chorus {

struct QuantizedRows;

struct StoredTensor {
  std::string file;  // for messages
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  // Of a quantised matrix, whose `dtype` is then fp32 and whose `shape` is that of its values.
  WeightFormat format;
  uint64_t group_map_digest = 0;  // equal for equal maps, if the format is mapped
};

class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  // Without them, weights get their memory and nothing is checked or read.
  virtual bool has_values() const { return true; }
  // It has no values, and weights get random ones.
  virtual bool is_random() const { return false; }
  virtual std::vector<std::string> Names() const = 0;
  virtual bool Has(std::string_view name) const = 0;
  // An error names the tensor, if it is missing or of a type that we cannot read.
  virtual absl::StatusOr<StoredTensor> Describe(std::string_view name) const = 0;
  // Reads a block of a matrix, and no other bytes. A vector counts as one column, and with more
  // than two dimensions all but the last count as rows. Quantised values are widened.
  virtual absl::Status Read(std::string_view name, Range rows, Range columns,
                            std::span<std::byte> values) const = 0;
  // Reads whole rows of a quantised matrix as they are. `target` has its format and is zeroed.
  virtual absl::Status ReadQuantized(std::string_view name, Range /*rows*/,
                                     const QuantizedRows& /*target*/) const {
    return absl::InternalError(std::string(name) + " is not quantised");
  }
};

}  // namespace chorus
