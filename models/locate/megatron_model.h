// Decides where the config and tokenizer of a --megatron-model-path come from.
#pragma once

#include <filesystem>

#include "models/locate/model_files.h"
#include "models/megatron/iteration.h"
#include "models/megatron/settings.h"

namespace chorus {

struct MegatronModel {
  MegatronSave save;
  MegatronSettings settings;
  std::filesystem::path config_folder;  // empty if the config is built from the settings
  int tokenizer_size = 0;               // measured only if nothing else gives the vocabulary
};

// Unless `with_weights`, a missing config is not an error.
absl::StatusOr<ModelFolder> FindMegatronModel(const ModelOptions& options, bool with_weights,
                                              Console& console);

}  // namespace chorus
