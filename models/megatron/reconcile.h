// Makes sure that a config computes what the settings of a Megatron save did.
#pragma once

#include "models/megatron/settings.h"
#include "models/model_config.h"

namespace chorus {

// Covers what no tensor's shape would give away. A difference is refused, unless `overrides` name
// the config's key for it, which makes it the user's choice. The epsilons that a config cannot
// state are taken from the save.
absl::Status ReconcileWithSave(const MegatronSettings& settings, const Json& overrides,
                               ModelConfig& config);

}  // namespace chorus
