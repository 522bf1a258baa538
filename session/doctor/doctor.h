// chorus doctor: describes the machines, and checks their devices and the ranks' collectives.
#pragma once

#include "parallel/world.h"
#include "session/options.h"
#include "util/console.h"
#include "util/exit_code.h"

namespace chorus {

// Collective. If the ranks fall out of step in a check, it ends them all.
ExitCode Doctor(const SessionOptions& options, World& world, Console& console);

}  // namespace chorus
