// Reads a model folder's model.safetensors, or the shards that its index lists.
#pragma once

#include <filesystem>
#include <memory>

#include "models/checkpoint/tensor_files.h"

namespace chorus {

inline constexpr const char* kSafetensorsFile = "model.safetensors";

// Checks every header against its file's size, so a truncated file is refused before any loading.
absl::StatusOr<std::unique_ptr<TensorFiles>> OpenSafetensors(const std::filesystem::path& folder);

}  // namespace chorus
