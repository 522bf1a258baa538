// Keeps the inputs of the next FP8 product, which the op before it may write along with its output.
#pragma once

#include "runtime/cuda/launcher.h"

namespace chorus::cuda {

// A place in `memory` for these rows in FP8. None if they have no such form, or don't fit.
Fp8Rows Fp8RowsIn(std::span<std::byte> memory, const Tensor& rows);

class Fp8Inputs {
 public:
  explicit Fp8Inputs(Launcher launcher) : launcher_(launcher) {}

  // With 0 bytes, it never has room.
  absl::Status Reserve(DeviceMemory& memory, size_t bytes);

  // Where the stream's very next kernel should copy its `output` to. None if a weight of
  // `next_format` has no use for that.
  Fp8Rows Offer(const Tensor& output, const WeightFormat& next_format);
  // Launches a kernel, unless the last one has made the copy. None if there is no room.
  Fp8Rows Take(const Tensor& input);
  // The copy serves only the next product: a collective, which the stream doesn't count, may come
  // before a later one.
  void Forget() { copied_ = {}; }

 private:
  Fp8Rows RoomFor(const Tensor& rows) const { return Fp8RowsIn(memory_.as<std::byte>(), rows); }

  Launcher launcher_;
  Buffer memory_;
  Tensor copied_;
  uint64_t copied_by_ = 0;  // Stream::calls() after that kernel's launch
};

}  // namespace chorus::cuda
