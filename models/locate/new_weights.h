// Opens a trainer's weights for a model that is already running. It reads no tokenizer and no
// generation defaults, and never asks the Hub.
#pragma once

#include <filesystem>
#include <memory>

#include "models/checkpoint/checkpoint.h"
#include "models/model_config.h"
#include "util/file_fence.h"

namespace chorus {

// The folder that holds the weights: `folder` itself, or the latest save of a Megatron checkpoint.
absl::StatusOr<std::filesystem::path> FindNewWeights(const std::filesystem::path& folder,
                                                     const FileFence& fence);

// `folder` is from FindNewWeights. Refuses it if its config, with `overrides`, computes anything
// else than `running` does. Without a config, it is taken to have the running one.
absl::StatusOr<std::unique_ptr<Checkpoint>> OpenNewWeights(const std::filesystem::path& folder,
                                                           const FileFence& fence,
                                                           const ModelConfig& running,
                                                           const Json& overrides);

}  // namespace chorus
