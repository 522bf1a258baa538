// Restates the settings of Bridge's Gemma 3 and Gemma 4 as those of their families.
#pragma once

#include "models/config/config_reader.h"
#include "util/json.h"

namespace chorus {

// `config` has the sizes that all families share. Faults are left in `saved`.
void BecomeGemma(ConfigReader& saved, Json& config);

}  // namespace chorus
