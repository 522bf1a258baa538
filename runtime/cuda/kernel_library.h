// Loads the shared library that holds our kernels, and refuses one that was built for another
// program.
#pragma once

#include "absl/status/status.h"
#include "runtime/cuda/kernels/table.h"

namespace chorus::cuda {

// Loads it once, and keeps it until the process ends. Needs neither a GPU nor a driver.
absl::Status LoadKernels();

// Only after LoadKernels has succeeded.
const KernelTable& Kernels();

}  // namespace chorus::cuda
