// Runs the full checks on one device, in each dtype and mode.
#pragma once

#include "runtime/cuda/gpus.h"
#include "session/doctor/findings.h"

namespace chorus::doctor {

// Compares the GPU's results with the CPU's.
void CheckGpu(const cuda::GpuShare& share, Findings& findings);

// Compares each instruction set with the plain kernels of the oldest set. The sets that have FMA
// must also agree with each other bit for bit.
void CheckCpu(Findings& findings);

}  // namespace chorus::doctor
