// A job goes on with the defaults that it began with, so that all its rows are alike, also after a
// release has changed them.
#pragma once

#include "batch/options.h"
#include "models/model_config.h"
#include "util/console.h"

namespace chorus {

// `earlier` is the settings of the job's fingerprint. What a flag has set stays as it is.
void KeepEarlierDefaults(const Json& earlier, JobOptions& options, ModelConfig& model,
                         Console& console);

}  // namespace chorus
