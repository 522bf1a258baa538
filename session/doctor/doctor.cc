#include "session/doctor/doctor.h"

#include <algorithm>

#include "runtime/cpu/cpu_backend.h"
#include "session/device.h"
#include "session/doctor/candidates.h"
#include "session/doctor/devices.h"
#include "session/doctor/links.h"
#include "session/doctor/machine.h"
#include "session/self_check/collectives.h"
#include "util/display.h"
#include "util/status.h"

namespace chorus {
namespace doctor {
namespace {

std::string RankAndHost(World& world) {
  return absl::StrCat("rank ", world.all().rank(), " on ", HostName());
}

void Abort(const absl::Status& status, World& world, Console& console) {
  console.Alarm(Annotate(status, RankAndHost(world)).message());
  world.Abort(kExitFailed);
}

// A failed check is reported, and the ranks go on. Methods fail only if the ranks cannot go on.
class Examination {
 public:
  Examination(const SessionOptions& options, World& world, Console& console)
      : options_(options),
        world_(world),
        console_(console),
        findings_(world.all(), world.uses_mpi() ? RankAndHost(world) + ": " : "") {}

  absl::StatusOr<ExitCode> Run() {
    const DeviceKind kind = options_.engine.device;
    if (kind != DeviceKind::kCpu) gpus_ = cuda::FindGpus();
    if (kind == DeviceKind::kCuda) {
      absl::Status found = AgreeOnStatus(world_.all(), Annotate(gpus_.status(), "--device cuda"));
      if (absl::IsAborted(found)) return found;
      if (!found.ok()) {
        console_.Error(found.message());
        return kExitUsage;
      }
    }
    ASSIGN_OR_RETURN(const auto has_gpu, AllGatherValue(world_.all(), gpus_.ok() ? 1 : 0));
    const bool any_gpu = std::ranges::count(has_gpu, 1) > 0;
    const bool all_gpus = std::ranges::count(has_gpu, 0) == 0;

    DescribeMachine();
    if (kind != DeviceKind::kCpu) DescribeKernels();
    if (any_gpu && !gpus_.ok()) {
      findings_.Result("GPU",
                       absl::UnavailableError("other ranks have one, and this one has none"));
    }
    RETURN_IF_ERROR(findings_.Flush());
    RETURN_IF_ERROR(CheckOwnDevices());
    RETURN_IF_ERROR(findings_.Flush());
    if (world_.all().size() > 1) {
      RETURN_IF_ERROR(CheckHostCollectives());
      // Each of these checks also covers an all-reduce in fp32.
      for (const DType dtype : {DType::kBF16, DType::kF16}) {
        if (all_gpus) RETURN_IF_ERROR(CheckGpuCollectives(dtype));
      }
      if (all_gpus) RETURN_IF_ERROR(ExamineLinks(options_, world_, console_, findings_));
    }
    ASSIGN_OR_RETURN(const int64_t failures, findings_.CountFailures());
    findings_.Announce(failures == 0 ? "All checks passed."
                                     : Counted(failures, "check") + " failed.");
    return failures == 0 ? kExitComplete : kExitFailed;
  }

 private:
  void DescribeMachine() {
    findings_.Announce("chorus " CHORUS_VERSION);
    findings_.Announce("MPI: " + DescribeMpi(world_));
    if (!world_.uses_mpi()) findings_.Fact("Host", HostName());
    findings_.Fact("CPU", DescribeCpu());
    if (!gpus_.ok()) return findings_.Fact("No GPU", gpus_.status().message());
    findings_.Fact("CUDA", cuda::DescribeLibraries());
    for (const cuda::Gpu& gpu : *gpus_) {
      findings_.Fact(absl::StrCat("GPU ", gpu.index), DescribeGpu(gpu));
    }
  }

  // Runs even without a GPU, so that an installation can be checked on the machine that built it.
  void DescribeKernels() {
    const absl::StatusOr<std::string> path = cuda::DescribeKernels();
    if (!path.ok()) return findings_.Result("Kernels", path.status());
    if (path->empty()) return;
    findings_.Fact("Kernels", *path);
    const absl::StatusOr<std::string> vendor = cuda::DescribeVendorKernels();
    if (vendor.ok() || absl::IsNotFound(vendor.status())) {
      findings_.Fact("Vendor kernels", vendor.value_or("not installed"));
    } else {
      findings_.Result("Vendor kernels", vendor.status());
    }
  }

  absl::Status CheckOwnDevices() {
    ASSIGN_OR_RETURN(const auto neighbours, world_.node().Split(gpus_.ok() ? 1 : 0));
    if (!gpus_.ok()) {
      CheckCpu(findings_);
    } else if (world_.uses_mpi()) {
      ASSIGN_OR_RETURN(const cuda::GpuShare share, cuda::ChooseGpu(*gpus_, *neighbours));
      CheckGpu(share, findings_);
      if (neighbours->rank() == 0) ReportCandidates(share.gpu, findings_);
    } else {
      for (const cuda::Gpu& gpu : *gpus_) {
        CheckGpu({gpu}, findings_);
        const bool first_of_its_kind =
            &*std::ranges::find(*gpus_, gpu.name, &cuda::Gpu::name) == &gpu;
        if (first_of_its_kind) ReportCandidates(gpu, findings_);
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckHostCollectives() {
    ASSIGN_OR_RETURN(const std::unique_ptr<Backend> cpu, MakeCpuBackend({}));
    return Record("Collectives of hosts", CheckGroup(*cpu, world_.all()));
  }

  // The GPUs are opened and connected as a job's are.
  absl::Status CheckGpuCollectives(DType dtype) {
    const std::string subject = absl::StrCat("Collectives of GPUs, ", NameOf(dtype));
    SessionOptions job = options_;
    job.model.dtype = dtype;
    const absl::StatusOr<Device> device = OpenDevice(job, world_, console_);
    if (!device.ok()) return Record(subject, device.status());
    const auto group = device->backend->Connect(world_.all());
    if (absl::IsAborted(group.status())) return Record(subject, group.status());
    const absl::Status connected = AgreeOnStatus(world_.all(), group.status());
    return Record(subject, connected.ok() ? CheckGroup(*device->backend, **group) : connected);
  }

  static absl::Status CheckGroup(Backend& backend, Communicator& group) {
    absl::Status whole = CheckCollectives(backend, group);
    if (absl::IsAborted(whole)) return whole;
    absl::Status registered = CheckRegisteredMemory(backend, group);
    if (absl::IsAborted(registered)) return registered;
    whole.Update(registered);
    absl::Status half = CheckSplit(backend, group);
    return whole.ok() || absl::IsAborted(half) ? half : whole;
  }

  absl::Status Record(const std::string& subject, const absl::Status& status) {
    // Abort right here, as a group's destructor might wait for the ranks that are out of step.
    if (absl::IsAborted(status)) Abort(Annotate(status, subject), world_, console_);
    findings_.Result(subject, status);
    return findings_.Flush();
  }

  const SessionOptions& options_;
  World& world_;
  Console& console_;
  Findings findings_;
  absl::StatusOr<std::vector<cuda::Gpu>> gpus_ = absl::UnavailableError("--device cpu was given");
};

}  // namespace
}  // namespace doctor

ExitCode Doctor(const SessionOptions& options, World& world, Console& console) {
  const absl::StatusOr<ExitCode> code = doctor::Examination(options, world, console).Run();
  if (!code.ok()) doctor::Abort(code.status(), world, console);
  return code.value_or(kExitFailed);
}

}  // namespace chorus
