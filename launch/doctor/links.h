// The doctor's findings on the faster ways between GPUs.
#pragma once

#include "launch/console.h"
#include "launch/doctor/findings.h"
#include "launch/options/options.h"
#include "parallel/world.h"

namespace chorus::doctor {

// Collective, on ranks that all have a GPU. They form one group, which stands for each kind in
// turn. Returns an error only if they cannot go on.
absl::Status ExamineLinks(const Options& options, World& world, Console& console,
                          Findings& findings);

}  // namespace chorus::doctor
