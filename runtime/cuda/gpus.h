// Finds this machine's GPUs, and gives each rank one.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "parallel/communicator.h"
#include "runtime/cuda/candidates.h"

namespace chorus::cuda {

using GpuId = std::array<char, 16>;  // the same in every process

struct Gpu {
  int index = 0;  // among those that this process sees
  GpuId id{};
  std::string name;
  int capability = 0;  // 80 for sm_80
  int multiprocessors = 0;
  int64_t memory_bytes = 0;
  int64_t l2_bytes = 0;
};

// The GPUs that this process sees and can use. If there is none, one line that says why.
absl::StatusOr<std::vector<Gpu>> FindGpus();

// "driver 13.0, runtime 13.0, cuBLASLt 13.1.0, NCCL 2.28.9", once FindGpus has succeeded.
std::string DescribeLibraries();

// Loads our kernels' shared library, which needs no GPU, and gives its path. The path is empty in a
// build without CUDA.
absl::StatusOr<std::string> DescribeKernels();

// Likewise for the library of FlashInfer's and CUTLASS's kernels. It is kNotFound if there is none.
absl::StatusOr<std::string> DescribeVendorKernels();

// Says why this process cannot run kernels from `source` on `gpu`, if it cannot.
absl::Status CheckSource(KernelSource source, const Gpu& gpu);

// What the driver says is in use on the current GPU, by any process.
int64_t UsedBytes();

struct GpuShare {
  Gpu gpu;
  int ranks = 1;  // that use it
};

// Ranks that see the same GPUs take them in turn, which also suits a launcher that shows each rank
// only its own. Collective on `node`, the ranks of this machine.
absl::StatusOr<GpuShare> ChooseGpu(const std::vector<Gpu>& visible, Communicator& node);

}  // namespace chorus::cuda
