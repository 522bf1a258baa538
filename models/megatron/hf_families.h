// Restates the settings of experts, latent attention and recurrent layers as those of a family.
#pragma once

#include "models/config/config_reader.h"
#include "util/json.h"

namespace chorus {

// `config` describes the dense model that the other settings amount to. If the save has any of
// these blocks, this makes it that of the family which has them. Faults are left in `saved`.
void AddSpecialBlocks(ConfigReader& saved, bool gated_mlp, Json& config);

// What a family's config calls two settings that every family has.
struct FamilyKeys {
  const char* epsilon = "rms_norm_eps";
  const char* activation = "hidden_act";
};
FamilyKeys KeysOfFamily(std::string_view model_type);

inline Json NameFamily(const char* model_type, const char* architecture) {
  return {{"architectures", Json::array({architecture})}, {"model_type", model_type}};
}

}  // namespace chorus
