// Reads a model folder's pytorch_model.bin, or the shards that its index lists, as plain data.
#pragma once

#include <filesystem>
#include <memory>

#include "models/checkpoint/tensor_files.h"

namespace chorus {

inline constexpr const char* kTorchWeightsFile = "pytorch_model.bin";

// Checks that every tensor lies inside its file, and reads no weight.
absl::StatusOr<std::unique_ptr<TensorFiles>> OpenTorchWeights(const std::filesystem::path& folder);

}  // namespace chorus
