// Runs matrix products, through the chosen candidates or through our own kernels.
#pragma once

#include <memory>

#include "runtime/cuda/blas.h"
#include "runtime/cuda/launcher.h"
#include "runtime/cuda/selection.h"

namespace chorus::cuda {

class LinearRunner {
 public:
  // With our kernels, a token's result doesn't depend on the other tokens or outputs. `blas` may be
  // null, and `selection` outlives this.
  LinearRunner(Launcher launcher, std::unique_ptr<Blas> blas, const Selection& selection)
      : launcher_(launcher), blas_(std::move(blas)), selection_(selection) {}

  bool has_blas() const { return blas_ != nullptr; }
  absl::Status Reserve(DeviceMemory& memory, size_t bytes);
  void Run(const LinearOp& op);
  void Run(const HeadLinearOp& op);
  void Run(const ExpertLinearOp& op);

 private:
  // False if it has no such algorithm for these operands.
  absl::StatusOr<bool> RunBlas(const LinearOp& op, size_t algorithm);
  void RunOwnKernel(LinearOp op);
  void RunGrouped(const LinearOp& op, const Grouping& grouping);
  // With aligned rows. None, after an error, if it wasn't reserved.
  Tensor Scratch(int64_t rows, int64_t columns, DType dtype);

  Launcher launcher_;
  std::unique_ptr<Blas> blas_;
  const Selection& selection_;
  Buffer scratch_;  // cuBLASLt's bare products, or an aligned copy of our kernel's input
};

}  // namespace chorus::cuda
