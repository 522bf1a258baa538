#include "session/device.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "runtime/cpu/cores.h"
#include "runtime/cpu/cpu_backend.h"
#include "runtime/cpu/system_files.h"
#include "util/status.h"
#include "util/test_hooks.h"

namespace chorus {
namespace {

void NoteIdleSlurmTasks(const World& world, Console& console) {
  const char* text = std::getenv("SLURM_NTASKS");
  if (int tasks = 0; !world.uses_mpi() && text && absl::SimpleAtoi(text, &tasks) && tasks > 1) {
    console.Notice(absl::StrCat("this Slurm job has ", tasks, " tasks, and chorus runs as one; ",
                                "start it with srun --mpi=pmix or mpirun"));
  }
}

// The choice changes results, so rank 0 makes it for all.
absl::StatusOr<bool> ChooseBf16Products(const SessionOptions& options, World& world,
                                        Console& console) {
  const EngineOptions& engine = options.engine;
  if (options.model.dtype != DType::kBF16) return engine.bf16_products.value_or(false);
  const bool faster = PretendedFastBf16().value_or(HasFastBf16Products(engine.instruction_set));
  bool chosen = engine.bf16_products.value_or(faster);
  RETURN_IF_ERROR(world.all().Broadcast(BytesOfValue(chosen), 0));
  if (chosen && !faster) {
    console.Notice(
        "--bf16-products is slower than the default here. It needs AMD's AVX512-BF16, or Intel's "
        "AMX with Linux 5.16 and --instruction-set auto");
  }
  return chosen;
}

absl::Status StartCpu(const SessionOptions& options, World& world, Console& console,
                      Device& device) {
  const EngineOptions& engine = options.engine;
  ASSIGN_OR_RETURN(device.bf16_products, ChooseBf16Products(options, world, console));
  ASSIGN_OR_RETURN(const cpu::CoreShare cores, cpu::ShareCores(world.node()));
  if (world.uses_mpi() && cores.bound_to_one_core) {
    const bool by_srun = std::getenv("SLURM_STEP_ID") && !std::getenv("OMPI_COMM_WORLD_RANK");
    console.Notice(absl::StrCat("each rank is bound to one core, and the machine has more; give ",
                                by_srun ? "srun --cpus-per-task" : "mpirun --bind-to none"));
  }
  if (engine.cuda_graphs) console.Notice("--[no-]cuda-graphs has no effect on the CPU");
  if (engine.portable_kernels) console.Notice("--kernels has no effect on the CPU");
  device.deterministic = engine.deterministic.value_or(true);
  device.host_threads = engine.threads.value_or(cores.threads);
  ASSIGN_OR_RETURN(device.backend, MakeCpuBackend({.threads = device.host_threads,
                                                   .ranks_on_node = world.node().size(),
                                                   .instruction_set = engine.instruction_set,
                                                   .plain_attention = engine.plain_attention,
                                                   .bf16_products = device.bf16_products}));
  return absl::OkStatus();
}

absl::Status StartGpu(const SessionOptions& options, const std::vector<cuda::Gpu>& gpus,
                      World& world, Console& console, Device& device) {
  const EngineOptions& engine = options.engine;
  ASSIGN_OR_RETURN(cuda::GpuShare share, cuda::ChooseGpu(gpus, world.node()));
  ASSIGN_OR_RETURN(const cpu::CoreShare cores, cpu::ShareCores(world.node()));
  device.host_threads = cores.threads;
  if (engine.threads || engine.instruction_set != EngineOptions().instruction_set) {
    console.Notice("--threads and --instruction-set have no effect on a GPU; see --device cpu");
  }
  if (engine.bf16_products) console.Notice("--[no-]bf16-products changes nothing on a GPU");
  device.bf16_products = engine.bf16_products.value_or(false);
  const auto on_stuck = [rank = world.all().rank(),
                         report = engine.on_stuck](std::string_view why) {
    if (report) report(absl::StrCat("rank ", rank, ": ", why));
  };
  device.is_gpu = true;
  device.deterministic = engine.deterministic.value_or(false);
  if (device.deterministic && engine.portable_kernels == false)
    console.Notice("--deterministic runs no trials, so --kernels auto takes no library's kernels");
  device.gpu = {.share = std::move(share),
                .dtype = options.model.dtype,
                .deterministic = device.deterministic,
                .portable = engine.portable_kernels.value_or(false),
                .plain_attention = engine.plain_attention,
                .graphs = engine.cuda_graphs.value_or(true),
                .timeout_seconds = 60 * engine.timeout_minutes,
                .on_notice = [&console](std::string_view text) { console.Notice(text); },
                .on_stuck = on_stuck,
                .choices = device.choices};
  ASSIGN_OR_RETURN(device.backend, MakeCudaBackend(*device.gpu));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Device> OpenDevice(const SessionOptions& options, World& world, Console& console) {
  NoteIdleSlurmTasks(world, console);
  const DeviceKind kind = options.engine.device;
  absl::StatusOr<std::vector<cuda::Gpu>> gpus;
  if (kind != DeviceKind::kCpu) gpus = cuda::FindGpus();
  ASSIGN_OR_RETURN(const auto found, AllGatherValue(world.all(), gpus.ok() ? 1 : 0));

  Device device;
  absl::Status status;
  if (kind == DeviceKind::kCuda || std::ranges::count(found, 1) > 0) {
    RETURN_IF_ERROR(AgreeOnStatus(
        world.all(),
        Annotate(gpus.status(), kind == DeviceKind::kCuda
                                    ? "--device cuda"
                                    : "other ranks have a GPU, and this one has none")));
    status = StartGpu(options, *gpus, world, console, device);
  } else {
    if (kind == DeviceKind::kAuto) device.why_no_gpu = gpus.status().message();
    status = StartCpu(options, world, console, device);
  }
  RETURN_IF_ERROR(AgreeOnStatus(world.all(), status));
  return device;
}

int64_t MeasureUsedBytes(const Device& device) {
  if (device.is_gpu) return cuda::UsedBytes();
  return cpu::ReadSystemNumber("/proc/self/status", "VmHWM:").value_or(0) << 10;
}

}  // namespace chorus
