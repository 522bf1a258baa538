// The process that runs trials.
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "session/op_timing/timing.h"
#include "session/tuning/trial_ops.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus::tuning {
namespace {

using cuda::Kernel;

// Of a GEMM result with more values, only some rows are compared, evenly spaced from first to last.
constexpr int64_t kMostComparedOfProduct = int64_t{1} << 19;
// Other ops have far fewer trials, and need more rows compared: attention has edge cases in single
// rows, and most rows of an expert op may belong to another rank.
constexpr int64_t kMostComparedOfOthers = int64_t{1} << 25;

struct ResultRow {
  int64_t number;
  check::Values values;
};
using ResultRows = std::vector<ResultRow>;

// Each value may be off by `tolerance` times the sum of its magnitude and its row's RMS.
absl::Status CompareRows(const ResultRows& actual, const ResultRows& expected, double tolerance) {
  for (size_t row = 0; row < expected.size(); ++row) {
    const check::Values& wanted = expected[row].values;
    double squares = 0;
    for (const float value : wanted) squares += double{value} * value;
    const double usual = std::sqrt(squares / wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      const float value = actual[row].values[i];
      if (std::abs(value - wanted[i]) <= tolerance * (usual + std::abs(wanted[i]))) continue;
      return absl::DataLossError(
          absl::StrFormat("it is wrong: row %d, column %d is %g instead of %g",
                          expected[row].number, i, value, wanted[i]));
    }
  }
  return absl::OkStatus();
}

class Worker {
 public:
  Worker(const WorkerSetting& setting, File events)
      : setting_(setting), events_(std::move(events)) {}

  absl::Status Start() {
    ASSIGN_OR_RETURN(const std::vector<cuda::Gpu> gpus, cuda::FindGpus());
    const auto gpu = std::ranges::find(gpus, setting_.gpu_index, &cuda::Gpu::index);
    if (gpu == gpus.end()) return absl::UnavailableError("it does not see the job's GPU");
    cache_bytes_ = gpu->l2_bytes;
    ASSIGN_OR_RETURN(
        backend_,
        MakeCudaBackend({.share = {*gpu},
                         .dtype = setting_.dtype,
                         .choices = choices_,
                         .on_candidate = [this](Kernel kernel) { last_candidate_ = kernel; }}));
    return absl::OkStatus();
  }

  // After an error the CUDA context is unusable.
  absl::Status Run(const Trial& trial) {
    absl::Status status = TryAll(trial);
    if (status.ok() || absl::IsResourceExhausted(status)) return Say({{"ended", status.ok()}});
    RETURN_IF_ERROR(Say({{kernel_ == Kernel::kPortable ? "error" : "failed", status.message()}}));
    return status;
  }

  absl::Status Say(const Json& event) { return events_.Write(DumpJson(event) + "\n"); }

 private:
  // A step on the device, and calls of the op for it.
  struct Setup {
    explicit Setup(Backend& backend) : tables(backend) {}

    check::Workbench tables;
    SeatState seats;
    StepPlan plan;
    std::optional<bench::Operands> operands;
    std::vector<bench::AnyOp> calls;
  };

  absl::Status TryAll(const Trial& trial) {
    const TrialOp op(trial);
    Setup shared(*backend_);
    ResultRows expected;
    for (const cuda::Candidate& candidate : cuda::AllKernels()) {
      const bool portable = candidate.kernel == Kernel::kPortable;
      if (!portable && !trial.candidates[BitOf(candidate.kernel)]) continue;
      kernel_ = candidate.kernel;
      RETURN_IF_ERROR(Say({{"kernel", candidate.name}}));
      *choices_ = {};
      choices_->trusts_blas = false;  // so that only the candidate can be at fault
      choices_->insists = true;
      choices_->Set(trial.shape, trial.size, kernel_);
      RETURN_IF_ERROR(backend_->Reserve(op.limits()));
      if (portable) {
        const int64_t cold_bytes = trial.timed ? bench::kCachesOfData * cache_bytes_ : 1;
        RETURN_IF_ERROR(Prepare(op, cold_bytes, /*spare_bytes=*/0, shared));
      }

      last_candidate_ = Kernel::kPortable;
      ASSIGN_OR_RETURN(ResultRows results, RunOnce(op, shared));
      if (portable) {
        expected = std::move(results);
      } else if (last_candidate_ != kernel_) {
        continue;
      } else if (const auto right = CompareRows(results, expected, op.Tolerance()); !right.ok()) {
        RETURN_IF_ERROR(Say({{"wrong", right.message()}}));
        continue;
      }
      double seconds = 0;
      if (trial.timed) {
        bench::OpTimer timer(*backend_, cache_bytes_, /*seconds_per_op=*/0);
        ASSIGN_OR_RETURN(
            seconds, timer.TimeCalls(shared.calls, backend_->BeginStep(shared.plan, shared.seats)));
      }
      RETURN_IF_ERROR(Say({{"seconds", seconds}}));
    }
    return absl::OkStatus();
  }

  // Generates the same operands on every call.
  absl::Status Prepare(const TrialOp& op, int64_t cold_bytes, int64_t spare_bytes, Setup& setup) {
    const check::Seating seating = op.Seat(setting_.block_size, spare_bytes);
    setup.plan = op.Plan(seating);
    ASSIGN_OR_RETURN(setup.seats, seating.NewState(setup.tables));
    backend_->Zero(std::as_writable_bytes(setup.seats.block_tables));  // as in a job
    setup.operands.emplace(*backend_, bench::BegunStep{{}, seating.slots(), op.all_experts()},
                           cold_bytes);
    ASSIGN_OR_RETURN(setup.calls, setup.operands->MakeCalls(op.recorded()));
    if (op.has_fp8_inputs()) MakeInputsExactInFp8(setup.calls.front(), *backend_);
    return absl::OkStatus();
  }

  absl::StatusOr<ResultRows> RunOnce(const TrialOp& op, const Setup& shared) {
    Setup fresh(*backend_);
    if (op.has_state()) {
      if (kernel_ == Kernel::kPortable) spare_bytes_ = backend_->FreeBytes() / 2;
      RETURN_IF_ERROR(Prepare(op, /*cold_bytes=*/1, spare_bytes_, fresh));
    }
    const Setup& setup = op.has_state() ? fresh : shared;
    const bench::AnyOp& call = setup.calls.front();
    const std::vector<Tensor> tensors = ResultsOf(call);
    // Otherwise a kernel that writes nothing would pass with the previous kernel's results.
    if (!op.has_state()) backend_->Zero(tensors.front().bytes());
    bench::Queue(call, backend_->BeginStep(setup.plan, setup.seats), *backend_);
    ResultRows rows;
    const int64_t most_values =
        std::holds_alternative<LinearOp>(call) ? kMostComparedOfProduct : kMostComparedOfOthers;
    for (const Tensor& tensor : tensors) RETURN_IF_ERROR(ReadRows(tensor, most_values, rows));
    return rows;
  }

  absl::Status ReadRows(const Tensor& tensor, int64_t most_values, ResultRows& rows) {
    const int64_t count = std::min(std::max<int64_t>(most_values / tensor.columns, 2), tensor.rows);
    const size_t row_bytes = tensor.columns * SizeOf(tensor.dtype);
    if (fetched_.size() < count * row_bytes) {
      ASSIGN_OR_RETURN(fetched_, backend_->AllocateOnHost(count * row_bytes));
    }
    const auto number_of = [&](int64_t i) {
      return i * (tensor.rows - 1) / std::max<int64_t>(count - 1, 1);
    };
    for (int64_t i = 0; i < count; ++i) {
      backend_->Download({tensor.row<std::byte>(number_of(i)), row_bytes},
                         fetched_.data() + i * row_bytes);
    }
    RETURN_IF_ERROR(backend_->Finish());
    for (int64_t i = 0; i < count; ++i) {
      ResultRow& row = rows.emplace_back(number_of(i), check::Values(tensor.columns));
      ConvertValues(fetched_.data() + i * row_bytes, tensor.dtype, row.values.data(), DType::kF32,
                    tensor.columns);
    }
    return absl::OkStatus();
  }

  WorkerSetting setting_;
  File events_;
  std::shared_ptr<cuda::KernelChoices> choices_ = std::make_shared<cuda::KernelChoices>();
  std::unique_ptr<Backend> backend_;
  Buffer fetched_;
  int64_t cache_bytes_ = 0;
  int64_t spare_bytes_ = 0;
  Kernel kernel_ = Kernel::kPortable;  // the one being tried
  Kernel last_candidate_ = Kernel::kPortable;
};

template <typename T>
bool ReadValue(T& value) {
  return std::fread(&value, sizeof(T), 1, stdin) == 1;
}

}  // namespace

bool RunWorker() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Redirect stdout to stderr, so that a library's output cannot corrupt the events.
  absl::StatusOr<File> events = File::Duplicate(STDOUT_FILENO, "the trials' events");
  WorkerSetting setting;
  if (!events.ok() || dup2(STDERR_FILENO, STDOUT_FILENO) < 0 || !ReadValue(setting)) return false;
  Worker worker(setting, *std::move(events));
  absl::Status status = worker.Start();
  if (!status.ok()) worker.Say({{"error", status.message()}}).IgnoreError();
  for (Trial trial; status.ok() && ReadValue(trial);) status = worker.Run(trial);
  // After a fault, CUDA's clean-up may hang.
  if (!status.ok()) _exit(1);
  return true;
}

}  // namespace chorus::tuning
