// chorus tokenize: writes each row's prompt as the model would get it. Runs in one process.
#pragma once

#include "batch/options.h"
#include "util/console.h"
#include "util/exit_code.h"

namespace chorus {

ExitCode Tokenize(const JobOptions& options, Console& console);

}  // namespace chorus
