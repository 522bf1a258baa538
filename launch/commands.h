// Hands each command its part of the options.
#pragma once

#include "launch/options/options.h"
#include "launch/rank_watch.h"
#include "parallel/world.h"
#include "util/console.h"
#include "util/exit_code.h"

namespace chorus {

// Every rank calls it.
ExitCode RunCommand(const Options& options, World& world, Console& console, RankWatch& watch);

// chorus plan: lists the layouts that fit a model on given hardware.
ExitCode Plan(const Options& options, Console& console);

}  // namespace chorus
