// Runs the full checks on one device, in each dtype and mode.
#pragma once

#include "runtime/cuda/gpus.h"
#include "session/doctor/findings.h"

namespace chorus::doctor {

// Against the CPU.
void CheckGpu(const cuda::GpuShare& share, Findings& findings);

// Each instruction set against the oldest one's plain kernels. Those with FMA must also have the
// same bits as each other.
void CheckCpu(Findings& findings);

}  // namespace chorus::doctor
