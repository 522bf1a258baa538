// Takes the place of this folder in a build without the CUDA toolkit.
#include "runtime/cuda/cuda_backend.h"

namespace chorus {
namespace {

absl::Status Absent() {
  return absl::UnavailableError("this chorus was built without the CUDA toolkit");
}

}  // namespace

absl::StatusOr<std::vector<cuda::Gpu>> cuda::FindGpus() { return Absent(); }

std::string cuda::DescribeLibraries() { return std::string(Absent().message()); }

absl::StatusOr<std::string> cuda::DescribeKernels() { return ""; }

absl::StatusOr<std::string> cuda::DescribeVendorKernels() { return Absent(); }

absl::Status cuda::CheckSource(KernelSource, const Gpu&) { return Absent(); }

int64_t cuda::UsedBytes() { return 0; }

absl::StatusOr<cuda::GpuShare> cuda::ChooseGpu(const std::vector<Gpu>&, Communicator&) {
  return Absent();
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const CudaOptions&) { return Absent(); }

}  // namespace chorus
