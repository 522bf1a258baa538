// Declares each command's flags to the parser.
#pragma once

#include <CLI/CLI.hpp>
#include <string_view>

#include "launch/options/flag_group.h"
#include "launch/options/options.h"

namespace chorus {

// Prefixed to each value passed to CLI11, which would split one that starts with "[" into a list.
inline constexpr char kValueGuard = '=';

// The heading of the flags that plan has and generate lacks.
inline constexpr const char* kPlanGroup = "Plan";
// The heading of doctor's flags that need --bench.
inline constexpr const char* kBenchGroup = "Benchmark";

// Parsing fills `options`, except that the sampling flags collect in `sampling` by their keys.
void DeclareFlags(CLI::App& app, Options& options, Json& sampling);
// Every flag that a shared config file may have.
void DeclareFlagsOfAllJobs(CLI::App& app, Options& options, Json& sampling);

}  // namespace chorus
