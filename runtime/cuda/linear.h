// Runs matrix products, through the chosen candidates or through our own kernels.
#pragma once

#include <memory>

#include "runtime/cuda/blas.h"
#include "runtime/cuda/fp8_inputs.h"
#include "runtime/cuda/launcher.h"
#include "runtime/cuda/selection.h"

namespace chorus::cuda {

class LinearRunner {
 public:
  // `blas` may be null, and `selection` outlives this.
  LinearRunner(Launcher launcher, std::unique_ptr<Blas> blas, const Selection& selection)
      : launcher_(launcher), blas_(std::move(blas)), selection_(selection), fp8_inputs_(launcher) {}

  bool has_blas() const { return blas_ != nullptr; }
  absl::Status Reserve(DeviceMemory& memory, size_t bytes, size_t fp8_input_bytes);
  Fp8Inputs& fp8_inputs() { return fp8_inputs_; }
  void Run(const LinearOp& op);
  void Run(const HeadLinearOp& op);
  void Run(const ExpertLinearOp& op);

 private:
  // False if the operands are not aligned.
  bool RunWarpGroups(const LinearOp& op, const Grouping& grouping, Fp8Rows inputs);
  // None if there is no room for them.
  Fp8Rows RoundInputs(const ExpertLinearOp& op);
  // These give false if cuBLASLt has no such algorithm for the operands, or no room was reserved.
  absl::StatusOr<bool> RunBlas(const LinearOp& op, Kernel kernel);
  // Both fill in the weight of `product`.
  absl::StatusOr<bool> MultiplyWidened(const Matrix& weight, BlasProduct product, size_t algorithm);
  absl::StatusOr<bool> MultiplyFp8(const Matrix& weight, BlasProduct product, size_t algorithm);
  void RunOwnKernel(LinearOp op);
  void RunGrouped(const LinearOp& op, const Grouping& grouping);
  // With aligned rows. None, after an error, if it wasn't reserved.
  Tensor Scratch(int64_t rows, int64_t columns, DType dtype);

  Launcher launcher_;
  std::unique_ptr<Blas> blas_;
  const Selection& selection_;
  Buffer scratch_;  // cuBLASLt's bare products, or an aligned copy of our kernel's input
  Fp8Inputs fp8_inputs_;
};

}  // namespace chorus::cuda
