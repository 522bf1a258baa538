// Times ops on a device, and finds the device's peak rates.
#pragma once

#include "session/op_timing/operands.h"

namespace chorus::bench {

// Calls rotate through copies of their operands that total this many times the last-level cache.
inline constexpr int kCachesOfData = 3;

struct OpTime {
  double seconds;     // of one call; the median
  double data_bytes;  // touched by the calls before they reuse any
};

struct Peaks {
  double flops = 0;  // both are per second
  double bytes = 0;
};

class OpTimer {
 public:
  // `cache_bytes` is the size of the device's last-level cache.
  OpTimer(Backend& backend, int64_t cache_bytes, double seconds_per_op)
      : backend_(backend), cache_bytes_(cache_bytes), seconds_per_op_(seconds_per_op) {}

  // Call Reserve and BeginStep before each call. Returns kResourceExhausted if the op doesn't fit.
  absl::StatusOr<OpTime> Time(const RecordedOp& op, const BegunStep& step);
  // Like Time, for calls that Operands has made. Returns the seconds per call.
  absl::StatusOr<double> TimeCalls(std::span<const AnyOp> calls, const Batch& batch);

  // The best rate among square GEMMs up to 8,192 wide.
  absl::StatusOr<double> MeasureFlops(DType dtype);
  // The better rate of a copy and a one-token GEMM, on far more data than the cache holds.
  absl::StatusOr<double> MeasureBandwidth(DType dtype);

 private:
  // The median time of the work that `queue` enqueues. A GPU runs that work in a CUDA graph.
  absl::StatusOr<double> TimeQueued(absl::FunctionRef<void()> queue);
  absl::StatusOr<double> TimeProduct(int64_t tokens, const MatrixShape& shape);

  Backend& backend_;
  int64_t cache_bytes_;
  double seconds_per_op_;
};

}  // namespace chorus::bench
