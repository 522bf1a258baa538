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

namespace chorus {

struct StoredTensor {
  std::string file;  // for messages
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  bool widened = false;  // from FP8, to `dtype`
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
  // than two dimensions all but the last count as rows.
  virtual absl::Status Read(std::string_view name, Range rows, Range columns,
                            std::span<std::byte> values) const = 0;
};

}  // namespace chorus
