// Finds a model's folder, downloading it if need be, and opens its config and weights.
#pragma once

#include <filesystem>
#include <memory>

#include "models/checkpoint/checkpoint.h"
#include "models/locate/model_options.h"
#include "models/model_config.h"
#include "util/console.h"

namespace chorus {

inline constexpr std::string_view kDefaultModel = "Qwen/Qwen3-4B-Instruct-2507";

// Refuses names that are neither folders nor shaped like Hub ids.
absl::Status CheckModelName(const ModelOptions& options);

// The name by which responses know the model. For a folder it is the folder's own, since rows must
// not depend on where that is.
std::string ServedModelName(const ModelOptions& model);

struct MegatronModel;

struct ModelFolder {
  std::string name;            // for a Megatron checkpoint, the folder of the chosen iteration
  std::filesystem::path path;  // has the tokenizer and the chat template
  std::string commit;          // empty unless files came from the Hub
  std::shared_ptr<const MegatronModel> megatron;  // null for Hugging Face weights
};

absl::StatusOr<ModelFolder> FindModel(const ModelOptions& options, bool with_weights,
                                      Console& console);

// A pin identifies the exact commit and checkpoint in `folder`. Pinned returns options with which
// another rank finds the same files.
std::string PinOf(const ModelFolder& folder);
ModelOptions Pinned(ModelOptions options, const std::string& pin);

// The model's config.json, or the one that a Megatron checkpoint's settings amount to, with
// --config-overrides applied.
absl::StatusOr<Json> ReadConfigObject(const ModelFolder& folder, const ModelOptions& options);
absl::StatusOr<ModelConfig> ReadConfig(const ModelFolder& folder, const ModelOptions& options);
absl::StatusOr<std::unique_ptr<Checkpoint>> OpenWeights(const ModelFolder& folder,
                                                        const ModelConfig& config);

}  // namespace chorus
