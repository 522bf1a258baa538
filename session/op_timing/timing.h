// Times ops on a device, and finds the device's peak rates.
#pragma once

#include "session/op_timing/operands.h"

namespace chorus::bench {

// Calls take turns among copies of their operands that fill the last cache this many times.
inline constexpr int kCachesOfData = 3;

struct OpTime {
  double seconds;     // of one call; the median
  double data_bytes;  // that the calls go through before they come to any again
};

struct Peaks {
  double flops = 0;  // each second
  double bytes = 0;
};

class OpTimer {
 public:
  // `cache_bytes` is the size of the device's last cache.
  OpTimer(Backend& backend, int64_t cache_bytes, double seconds_per_op)
      : backend_(backend), cache_bytes_(cache_bytes), seconds_per_op_(seconds_per_op) {}

  // Call Reserve and BeginStep before each. Fails with kResourceExhausted if the op does not fit.
  absl::StatusOr<OpTime> Time(const RecordedOp& op, const BegunStep& step);
  // The same for calls that Operands has made. Gives the seconds of one.
  absl::StatusOr<double> TimeCalls(std::span<const AnyOp> calls, const Batch& batch);

  // The best of square products up to 8,192 wide.
  absl::StatusOr<double> MeasureFlops(DType dtype);
  // The better of a copy and a product of one token, on far more data than the cache holds.
  absl::StatusOr<double> MeasureBandwidth(DType dtype);

 private:
  // The median seconds of what `queue` queues. A GPU runs it in a graph.
  absl::StatusOr<double> TimeQueued(absl::FunctionRef<void()> queue);
  absl::StatusOr<double> TimeProduct(int64_t tokens, const MatrixShape& shape);

  Backend& backend_;
  int64_t cache_bytes_;
  double seconds_per_op_;
};

}  // namespace chorus::bench
