// Lists the layouts that are worth trying for a model on some hardware.
#pragma once

#include <vector>

#include "models/decoder/decoder_config.h"
#include "session/plan/hardware.h"

namespace chorus::plan {

// Every one passes CheckLayout and uses all ranks. Sizes of `pinned` that are above 0 are kept; the
// error says why that leaves no layout.
absl::StatusOr<std::vector<ParallelSizes>> ListLayouts(const DecoderConfig& model,
                                                       const Hardware& hardware,
                                                       const ParallelSizes& pinned);

}  // namespace chorus::plan
