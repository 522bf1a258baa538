// Tells whether other weights can take the place of a running model's.
#pragma once

#include "absl/status/status.h"
#include "models/decoder/decoder_config.h"

namespace chorus {

// Refuses a config that computes anything else than `running` does, and names the key of
// config.json. Which tensors there are is left to the loader, and the context may differ.
absl::Status CheckSameMaths(const DecoderConfig& config, const DecoderConfig& running);

}  // namespace chorus
