// An offline job: generate, score, lookahead or decide over an input, to an output that resumes.
#pragma once

#include <functional>

#include "batch/options.h"
#include "parallel/world.h"
#include "util/console.h"
#include "util/exit_code.h"

namespace chorus {

// Every rank calls it. `on_connected` is called once heartbeats watch the ranks. If a rank fails or
// is lost while rows run, it saves the finished rows and ends the process.
ExitCode RunJob(const JobOptions& options, World& world, Console& console,
                const std::function<void()>& on_connected);

}  // namespace chorus
