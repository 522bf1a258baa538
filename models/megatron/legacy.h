// Reads the index and the arguments of a save in Megatron's legacy format, of mp_rank_* folders.
#pragma once

#include <filesystem>

#include "models/megatron/saved_model.h"
#include "util/json.h"

namespace chorus {

// The first of the save's rank folders; empty if it has none, and so is not in this format.
std::filesystem::path FirstRankFolder(const std::filesystem::path& folder);

absl::StatusOr<Json> ReadLegacyArguments(const std::filesystem::path& folder);

// Opens every rank's file, but reads no weight.
absl::StatusOr<SavedModel> IndexLegacy(const std::filesystem::path& folder, const Json& arguments);

}  // namespace chorus
