// Restates the settings of DeepSeek's sparse and compressed attention as those of their families.
#pragma once

#include "models/config/config_reader.h"
#include "util/json.h"

namespace chorus {

// Each adds to a `config` that has the model's sizes and experts. Faults are left in `saved`.

// Makes a DeepSeek-V3 a DeepSeek-V3.2, or a GLM-5.
void AddSavedIndexer(ConfigReader& saved, Json& config);
// Those of DeepSeek-V4's attention, streams and routing by token id.
void AddSavedCompression(ConfigReader& saved, Json& config);

}  // namespace chorus
