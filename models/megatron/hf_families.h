// Restates the settings of experts, latent attention and recurrent layers as those of a family.
#pragma once

#include "models/config/config_reader.h"
#include "util/json.h"

namespace chorus {

// `config` describes the dense model that the other settings amount to. If the save has any of
// these blocks, this makes it that of the family which has them. Faults are left in `saved`.
void AddSpecialBlocks(ConfigReader& saved, Json& config);

inline Json NameFamily(const char* model_type, const char* architecture) {
  return {{"architectures", Json::array({architecture})}, {"model_type", model_type}};
}

}  // namespace chorus
