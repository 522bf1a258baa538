// Which ways of splitting a decoder work, and which layers each pipeline stage gets.
#pragma once

#include "absl/status/status.h"
#include "models/decoder/decoder_config.h"
#include "parallel/mesh.h"

namespace chorus {

// Says why the model cannot be split in this way, if it cannot.
absl::Status CheckLayout(const DecoderConfig& config, const ParallelSizes& sizes);

// About how many weights all layers have, in rows of the hidden size.
enum class Experts { kAll, kOfOneToken };
int64_t RoughRows(const DecoderConfig& config, Experts experts);

// The layers of a pipeline stage, at least one. The last stage has fewer, as it also has the head.
Range StageLayers(const DecoderConfig& config, int stage, int stages);

}  // namespace chorus
