// Stands in for a checkpoint where only the sizes of the weights matter.
#pragma once

#include "models/checkpoint/checkpoint.h"

namespace chorus {

class NoWeights : public Checkpoint {
 public:
  bool has_values() const override { return false; }
  std::vector<std::string> Names() const override { return {}; }
  bool Has(std::string_view) const override { return false; }
  absl::StatusOr<StoredTensor> Describe(std::string_view name) const override {
    return absl::NotFoundError(name);
  }
  absl::Status Read(std::string_view name, Range, Range, std::span<std::byte>) const override {
    return absl::NotFoundError(name);
  }
};

}  // namespace chorus
