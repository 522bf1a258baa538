#include "session/plan/hardware.h"

#include <algorithm>
#include <array>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "runtime/cpu/cpu_backend.h"
#include "runtime/cpu/memory.h"
#include "runtime/cuda/sizes.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus::plan {
namespace {

constexpr int kUsualGpusPerNode = 8;
// The driver and the CUDA context take the rest.
constexpr double kFreeShare = 0.98;
// On GDDR memory, error correction takes a sixteenth.
constexpr double kWithEcc = 15.0 / 16;

constexpr double kFastestPcie = 128;  // GB/s, both ways

// In the units of NVIDIA's data sheets. Tensor-core rates are without sparsity, and the link
// (NVLink or PCIe) counts both directions. The network is that of the GPU's DGX system, if any.
struct GpuFacts {
  std::string_view flag;
  std::string_view name;
  int capability;
  int multiprocessors;
  double memory_gib;
  double memory_gb_per_s;
  double tensor_tflops;
  double fp32_tflops;
  double link_gb_per_s;
  double network_gbit_per_s;
};

constexpr auto kGpus = std::to_array<GpuFacts>({
    {"a100", "A100 SXM 80 GB", 80, 108, 80, 2039, 312, 19.5, 600, 200},
    {"a100-40gb", "A100 SXM 40 GB", 80, 108, 40, 1555, 312, 19.5, 600, 200},
    {"h100", "H100 SXM", 90, 132, 80, 3350, 989, 67, 900, 400},
    {"h100-pcie", "H100 PCIe", 90, 114, 80, 2000, 756, 51, 128, 100},
    {"h200", "H200 SXM", 90, 132, 141, 4800, 989, 67, 900, 400},
    {"b200", "B200", 100, 148, 180, 7700, 2250, 75, 1800, 400},
    {"l40s", "L40S", 89, 142, 48 * kWithEcc, 864, 362, 91.6, 64, 100},
    {"l4", "L4", 89, 58, 24 * kWithEcc, 300, 121, 30.3, 64, 100},
});

absl::Status DescribeGpus(const PlannedSession& options, Hardware& hardware) {
  const PlanOptions& plan = options.plan;
  const std::string flag = absl::AsciiStrToLower(plan.gpu);
  const auto* facts = std::ranges::find(kGpus, flag, &GpuFacts::flag);
  if (facts == kGpus.end()) {
    const std::string names = absl::StrJoin(GpuNames(), ", ");
    if (flag.empty()) return Invalid("give --gpu, one of ", names, "; or --device cpu");
    return Invalid("--gpu ", Abbreviate(plan.gpu, 80), ": expected one of ", names,
                   "; for another, name the nearest and give --gpu-memory-gb");
  }
  hardware.name = facts->name;
  hardware.memory_bytes =
      static_cast<int64_t>(plan.memory_gb.value_or(facts->memory_gib * kFreeShare) * kGiB);
  hardware.deterministic = options.engine.deterministic.value_or(false);
  hardware.has_nvlink = facts->link_gb_per_s > kFastestPcie;
  const cuda::Gpu gpu{.capability = facts->capability,
                      .multiprocessors = facts->multiprocessors,
                      .memory_bytes = hardware.memory_bytes};
  hardware.footprint =
      cuda::FootprintOf({.share = {gpu},
                         .dtype = options.model.dtype,
                         .deterministic = hardware.deterministic,
                         .portable = options.engine.portable_kernels.value_or(false),
                         .plain_attention = options.engine.plain_attention});
  const bool fp32 = options.model.dtype == DType::kF32;
  hardware.speeds = {
      .flops = 1e12 * (fp32 ? facts->fp32_tflops : facts->tensor_tflops),
      .memory_bytes = 1e9 * facts->memory_gb_per_s,
      .node_link_bytes = 1e9 * facts->link_gb_per_s / 2,
      .network_bytes = 1e9 * plan.network_gbps.value_or(facts->network_gbit_per_s) / 8};
  return absl::OkStatus();
}

absl::Status DescribeCpus(const PlannedSession& options, Hardware& hardware) {
  const PlanOptions& plan = options.plan;
  if (!plan.gpu.empty()) return Invalid("give either --gpu or --device cpu");
  if (plan.network_gbps) return Invalid("--network-gbps is for the estimate, which needs --gpu");
  if (plan.nccl_gb) return Invalid("--nccl-memory-gb needs --gpu");
  hardware.name = "CPU";
  hardware.memory_bytes = plan.memory_gb ? static_cast<int64_t>(*plan.memory_gb * kGiB)
                                         : cpu::AvailableMemoryBytes() / hardware.ranks_per_node;
  hardware.deterministic = options.engine.deterministic.value_or(true);
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  hardware.footprint =
      CpuFootprint(options.engine.threads.value_or(std::max(cores / hardware.ranks_per_node, 1)));
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string_view> GpuNames() {
  std::vector<std::string_view> names(kGpus.size());
  std::ranges::transform(kGpus, names.begin(), &GpuFacts::flag);
  return names;
}

absl::StatusOr<Hardware> DescribeHardware(const PlannedSession& options) {
  const PlanOptions& plan = options.plan;
  const bool on_cpu = options.engine.device == DeviceKind::kCpu;
  const int usual = on_cpu ? plan.ranks : kUsualGpusPerNode;
  Hardware hardware{.ranks = plan.ranks,
                    .ranks_per_node = std::min(plan.ranks, plan.ranks_per_node.value_or(usual))};
  if (hardware.ranks % hardware.ranks_per_node != 0) {
    return Invalid("--gpus ", hardware.ranks, " do not fill nodes of ", hardware.ranks_per_node,
                   "; give a --gpus-per-node that divides it");
  }
  RETURN_IF_ERROR(on_cpu ? DescribeCpus(options, hardware) : DescribeGpus(options, hardware));
  return hardware;
}

}  // namespace chorus::plan
