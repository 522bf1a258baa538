// Runs the trials of self_check/link_trials.h for the doctor, and reports their results.
#pragma once

#include "parallel/world.h"
#include "session/doctor/findings.h"
#include "session/options.h"
#include "util/console.h"

namespace chorus::doctor {

// Collective; every rank must have a GPU. All ranks form one group, which serves as the tensor,
// pipeline and expert group in turn. Returns an error only if the ranks cannot go on.
absl::Status ExamineLinks(const SessionOptions& options, World& world, Console& console,
                          Findings& findings);

}  // namespace chorus::doctor
