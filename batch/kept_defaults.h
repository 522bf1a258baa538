// A resumed job keeps the defaults that it began with, even if a newer release has changed them, so
// that all its rows are consistent.
#pragma once

#include "batch/options.h"
#include "models/model_config.h"
#include "util/console.h"

namespace chorus {

// `earlier` is the "settings" of the earlier job's fingerprint. Explicit flags are not changed.
void KeepEarlierDefaults(const Json& earlier, JobOptions& options, ModelConfig& model,
                         Console& console);

}  // namespace chorus
