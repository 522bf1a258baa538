// Hashes every byte of a model's weights, with the work shared among the ranks.
#pragma once

#include <string>

#include "models/locate/model_files.h"
#include "parallel/world.h"

namespace chorus::journal {

// A cheap hash of the weight files' names, sizes and timestamps, which any write changes. Empty if
// there are too many files to list.
std::string StampWeights(const ModelFolder& folder);

// Collective. Covers only the model's tensors, and not a checkpoint's optimizer state.
absl::StatusOr<std::string> DigestWeights(const ModelFolder& folder, const ModelConfig& config,
                                          World& world);

}  // namespace chorus::journal
