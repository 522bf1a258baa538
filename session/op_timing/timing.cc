#include "session/op_timing/timing.h"

#include <algorithm>
#include <cmath>

#include "util/status.h"
#include "util/stopwatch.h"

namespace chorus::bench {
namespace {

constexpr size_t kFewestSamples = 3;
// Long enough that the few microseconds between two graph launches don't matter.
constexpr double kSecondsPerSample = 2e-3;
constexpr double kMostPassesPerSample = 512;

}  // namespace

absl::StatusOr<double> OpTimer::TimeQueued(absl::FunctionRef<void()> queue) {
  const auto time_on_host = [this](absl::FunctionRef<void()> work) -> absl::StatusOr<double> {
    const Stopwatch stopwatch;
    work();
    RETURN_IF_ERROR(backend_.Finish());
    return stopwatch.seconds();
  };
  RETURN_IF_ERROR(time_on_host(queue).status());  // loads kernels, and touches the memory
  ASSIGN_OR_RETURN(const double estimate, time_on_host(queue));
  const auto passes =
      static_cast<int>(std::min(std::ceil(kSecondsPerSample / estimate), kMostPassesPerSample));
  absl::Status status;
  const auto run_sample = [&] {
    status.Update(backend_.Replay([&] {
      for (int pass = 0; pass < passes; ++pass) queue();
      return absl::OkStatus();
    }));
  };

  const std::unique_ptr<DeviceClock> clock = backend_.MakeClock();
  if (clock != nullptr) run_sample();  // the next run captures the graph
  std::vector<double> samples;
  for (const Stopwatch spent;
       samples.size() < kFewestSamples || spent.seconds() < seconds_per_op_;) {
    if (clock == nullptr) {
      ASSIGN_OR_RETURN(samples.emplace_back(), time_on_host(run_sample));
      continue;
    }
    // The first run is not timed. While it runs, the host gets ahead of the device.
    for (size_t i = 0; i <= kFewestSamples; ++i) {
      run_sample();
      clock->QueueReading();
    }
    RETURN_IF_ERROR(status);
    RETURN_IF_ERROR(backend_.Finish());
    std::optional<int64_t> last;
    clock->TakeReadings([&](int64_t nanoseconds) {
      if (last) samples.push_back(1e-9 * (nanoseconds - *last));
      last = nanoseconds;
    });
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2] / passes;
}

absl::StatusOr<OpTime> OpTimer::Time(const RecordedOp& op, const BegunStep& step) {
  Operands operands(backend_, step, kCachesOfData * cache_bytes_);
  ASSIGN_OR_RETURN(const std::vector<AnyOp> calls, operands.MakeCalls(op));
  ASSIGN_OR_RETURN(const double seconds, TimeCalls(calls, step.batch));
  return OpTime{seconds, op.bytes * calls.size()};
}

absl::StatusOr<double> OpTimer::TimeCalls(std::span<const AnyOp> calls, const Batch& batch) {
  ASSIGN_OR_RETURN(const double seconds, TimeQueued([&] {
                     for (const AnyOp& call : calls) Queue(call, batch, backend_);
                   }));
  return seconds / calls.size();
}

absl::StatusOr<double> OpTimer::TimeProduct(int64_t tokens, const MatrixShape& shape) {
  RETURN_IF_ERROR(backend_.Reserve({.tokens = tokens, .linear_inputs = shape.columns}));
  const Matrix weight{shape};
  std::byte present{};  // a dummy address, since a null one marks an absent tensor
  const DType dtype = backend_.activation_dtype();
  const LinearOp op{.input = {&present, dtype, tokens, shape.columns},
                    .weight = &weight,
                    .output = {&present, dtype, tokens, shape.rows}};
  // Claiming this many bytes makes Operands allocate only one set of operands.
  ASSIGN_OR_RETURN(const OpTime time,
                   Time({.op = op, .bytes = 1.0 * kCachesOfData * cache_bytes_}, {}));
  return time.seconds;
}

absl::StatusOr<double> OpTimer::MeasureFlops(DType dtype) {
  constexpr double kLongEnoughSeconds = 0.01;
  double best = 0;
  double seconds = 0;
  for (int64_t side = 128; side <= 8192 && seconds < kLongEnoughSeconds; side *= 2) {
    ASSIGN_OR_RETURN(seconds, TimeProduct(side, {side, side, dtype}));
    best = std::max(best, 2.0 * side * side * side / seconds);
  }
  return best;
}

absl::StatusOr<double> OpTimer::MeasureBandwidth(DType dtype) {
  constexpr int64_t kColumns = 4096;
  const int64_t row_bytes = kColumns * SizeOf(dtype);
  const int64_t rows = CeilDiv(std::min(16 * cache_bytes_, backend_.FreeBytes() / 4), row_bytes);
  ASSIGN_OR_RETURN(const double reading, TimeProduct(1, {rows, kColumns, dtype}));

  RETURN_IF_ERROR(backend_.Reserve({.tokens = 1}));
  ASSIGN_OR_RETURN(const OwnedTensor both, backend_.AllocateTensor(2, rows * kColumns / 2, dtype));
  backend_.FillRandom({}, both.FirstRows(1));
  ASSIGN_OR_RETURN(const double copying, TimeQueued([&] {
                     backend_.Copy(both.FirstRows(1).bytes(), both.row<std::byte>(1));
                   }));
  return rows * row_bytes / std::min(reading, copying);
}

}  // namespace chorus::bench
