// The doctor's findings on the faster ways between GPUs.
#pragma once

#include "parallel/world.h"
#include "session/doctor/findings.h"
#include "session/options.h"
#include "util/console.h"

namespace chorus::doctor {

// Collective, on ranks that all have a GPU. They form one group, which stands for each kind in
// turn. Returns an error only if they cannot go on.
absl::Status ExamineLinks(const SessionOptions& options, World& world, Console& console,
                          Findings& findings);

}  // namespace chorus::doctor
