// Reads the index and the common state of a save in Megatron's torch_dist format.
#pragma once

#include <filesystem>

#include "models/megatron/saved_model.h"
#include "util/json.h"

namespace chorus {

// Also checks that each file with weights in it is there and long enough.
absl::StatusOr<SavedModel> IndexTorchDist(const std::filesystem::path& folder);

// Megatron-LM's arguments; an empty object if the save has none.
absl::StatusOr<Json> ReadTorchDistArguments(const std::filesystem::path& folder);

}  // namespace chorus
