// Hashes every byte of a model's weights, with the work shared among the ranks.
#pragma once

#include <string>

#include "models/locate/model_files.h"
#include "parallel/world.h"

namespace chorus::journal {

// A hash of the names, sizes and times of the files, which any write changes. Empty if there are
// too many to list.
std::string StampWeights(const ModelFolder& folder);

// Collective. It covers the tensors that the model sees, and so no optimizer's state.
absl::StatusOr<std::string> DigestWeights(const ModelFolder& folder, const ModelConfig& config,
                                          World& world);

}  // namespace chorus::journal
