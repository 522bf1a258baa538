// Refuses stored tensors that a config has no use for, unless they cannot change a result.
#pragma once

#include <string>
#include <vector>

#include "models/checkpoint/checkpoint.h"
#include "models/decoder/decoder_config.h"

namespace chorus {

// `unused` are names in `checkpoint`.
absl::Status RefuseUnusedTensors(const Checkpoint& checkpoint, const DecoderConfig& config,
                                 std::vector<std::string> unused);

}  // namespace chorus
