// The commands of chorus. Every rank calls the same one.
#pragma once

#include "launch/console.h"
#include "launch/exit_code.h"
#include "launch/options/options.h"
#include "parallel/world.h"

namespace chorus {

class RankWatch;

// generate, score, lookahead and decide. `watch` is paused once heartbeats have begun.
ExitCode RunJob(const Options& options, World& world, Console& console, RankWatch& watch);

// Rank 0 does all the work.
ExitCode Tokenize(const Options& options, World& world, Console& console);

// Rank 0 does all the work, and gives the code of the job that it looks at.
ExitCode ShowStatus(const Options& options, World& world, Console& console);

// Rank 0 does all the work.
ExitCode Convert(const Options& options, World& world, Console& console);

// Lists the layouts that fit a model on given hardware. Rank 0 does all the work.
ExitCode Plan(const Options& options, World& world, Console& console);

// Describes the machines, and checks their devices and the ranks' collectives.
ExitCode Doctor(const Options& options, World& world, Console& console);

// chorus doctor --bench: times each op alone. It takes one process.
ExitCode BenchOps(const Options& options, World& world, Console& console);

}  // namespace chorus
