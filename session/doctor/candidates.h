// Checks the candidate kernels for a GPU's heavy ops, and reports which ones jobs have chosen.
#pragma once

#include "runtime/cuda/gpus.h"
#include "session/doctor/findings.h"

namespace chorus::doctor {

// A rejected candidate does not count as a failure, since jobs run without it.
void ReportCandidates(const cuda::Gpu& gpu, Findings& findings);

}  // namespace chorus::doctor
