// Runs an offline job: generate, score, lookahead or decide, from an input to a resumable output.
#pragma once

#include <functional>

#include "batch/options.h"
#include "parallel/world.h"
#include "util/console.h"
#include "util/exit_code.h"

namespace chorus {

// Every rank calls this. `on_connected` is called once heartbeats monitor the ranks. If a rank
// fails or is lost while rows run, the finished rows are saved and the process exits.
ExitCode RunJob(const JobOptions& options, World& world, Console& console,
                const std::function<void()>& on_connected);

}  // namespace chorus
