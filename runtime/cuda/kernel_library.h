// Loads the shared libraries that hold our kernels and the vendors', and refuses one that was built
// for another program.
#pragma once

#include "absl/status/status.h"
#include "runtime/cuda/kernels/table.h"
#include "runtime/cuda/vendor/table.h"

namespace chorus::cuda {

// Loads it once, and keeps it until the process ends. Needs neither a GPU nor a driver.
absl::Status LoadKernels();

// Only after LoadKernels has succeeded.
const KernelTable& Kernels();
// Only after DescribeVendorKernels has succeeded.
const VendorTable& Vendor();

}  // namespace chorus::cuda
