#include "runtime/cuda/gpus.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "absl/strings/str_format.h"
#include "runtime/cuda/blas.h"
#include "runtime/cuda/nccl_communicator.h"
#include "runtime/sampling.h"
#include "util/status.h"

namespace chorus::cuda {
namespace {

constexpr int kLeastCapability = 80;

std::string VersionName(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

int DriverVersion() {
  int version = 0;  // and so it stays without a driver
  cudaDriverGetVersion(&version);
  return version;
}

std::string WhyNoGpu(cudaError_t error) {
  if (error == cudaSuccess || error == cudaErrorNoDevice) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible == nullptr) return "CUDA finds no GPU";
    return absl::StrCat("CUDA finds no GPU (CUDA_VISIBLE_DEVICES is \"", visible, "\")");
  }
  if (DriverVersion() == 0 || error == cudaErrorStubLibrary) return "there is no NVIDIA driver";
  if (error == cudaErrorInsufficientDriver) {
    return absl::StrCat("the NVIDIA driver is for CUDA ", VersionName(DriverVersion()),
                        ", and this chorus was built with ", VersionName(CUDART_VERSION));
  }
  return std::string(StatusOf(error, "start").message());
}

}  // namespace

absl::StatusOr<std::vector<Gpu>> FindGpus() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error != cudaSuccess || count == 0) return absl::UnavailableError(WhyNoGpu(error));

  std::vector<Gpu> gpus;
  std::string too_old;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties{};
    RETURN_IF_ERROR(StatusOf(cudaGetDeviceProperties(&properties, index), "describe a GPU"));
    Gpu gpu{.index = index,
            .id = std::bit_cast<GpuId>(properties.uuid),
            .name = properties.name,
            .capability = 10 * properties.major + properties.minor,
            .multiprocessors = properties.multiProcessorCount,
            .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
            .l2_bytes = properties.l2CacheSize};
    if (gpu.capability >= kLeastCapability) {
      gpus.push_back(std::move(gpu));
    } else {
      too_old = absl::StrFormat("the %s is sm_%d, and chorus needs sm_%d (Ampere) or later",
                                gpu.name, gpu.capability, kLeastCapability);
    }
  }
  if (gpus.empty()) return absl::UnavailableError(too_old);
  return gpus;
}

std::string DescribeLibraries() {
  return absl::StrCat("driver ", VersionName(DriverVersion()), ", runtime ",
                      VersionName(CUDART_VERSION), ", ", Blas::DescribeLibrary(), ", ",
                      DescribeNccl());
}

absl::Status CheckSource(KernelSource source, const Gpu& gpu) {
  if (source == KernelSource::kOurs) return absl::OkStatus();
  if (source == KernelSource::kCublasLt) return Blas::CheckLibrary();
  if (gpu.capability != kVendorCapability)
    return Unsupported("they are for sm_", kVendorCapability, " alone");
  if (source == KernelSource::kOursForHopper) return absl::OkStatus();
  if (source == KernelSource::kCublasLtFp8) return Blas::CheckFp8();
  return DescribeVendorKernels().status();
}

int64_t UsedBytes() {
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);  // on an error they stay 0
  return static_cast<int64_t>(total - free);
}

absl::StatusOr<GpuShare> ChooseGpu(const std::vector<Gpu>& visible, Communicator& node) {
  uint64_t view = 0;  // a hash of what this rank sees
  for (const Gpu& gpu : visible) {
    for (const char byte : gpu.id) view = MixKey(view, static_cast<unsigned char>(byte));
  }
  ASSIGN_OR_RETURN(const std::vector<uint64_t> views, AllGatherValue(node, view));
  const size_t turn = std::count(views.begin(), views.begin() + node.rank(), view);
  const Gpu& gpu = visible[turn % visible.size()];
  ASSIGN_OR_RETURN(const std::vector<GpuId> chosen, AllGatherValue(node, gpu.id));
  return GpuShare{gpu, static_cast<int>(std::ranges::count(chosen, gpu.id))};
}

}  // namespace chorus::cuda
