// Checks the candidates for a GPU's heavy ops, and tells which of them jobs have chosen.
#pragma once

#include "runtime/cuda/gpus.h"
#include "session/doctor/findings.h"

namespace chorus::doctor {

// A rejected candidate is no failed check, as jobs go on without it.
void ReportCandidates(const cuda::Gpu& gpu, Findings& findings);

}  // namespace chorus::doctor
