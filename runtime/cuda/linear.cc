#include "runtime/cuda/linear.h"

#include "runtime/cuda/kernel_library.h"
#include "util/status.h"

namespace chorus::cuda {
namespace {

Tensor AlignedTensor(std::byte* data, int64_t rows, int64_t columns, DType dtype) {
  return {data, dtype, rows, columns, RoundUp(columns, kRowAlignment / SizeOf(dtype))};
}

// Whether cuBLASLt leaves nothing for a second kernel. It adds a bias after scaling, and not every
// kernel for unaligned operands can add one.
bool BlasDoesItAll(const LinearOp& op) {
  if (op.weight->gated || op.activation != Activation::kNone) return false;
  return !op.bias || (op.scale == 1 && HasAlignedRows(op.input) && HasAlignedRows(op.bias) &&
                      HasAlignedRows(op.output));
}

}  // namespace

absl::Status LinearRunner::Reserve(DeviceMemory& memory, size_t bytes) {
  scratch_ = {};
  ASSIGN_OR_RETURN(scratch_, memory.Allocate(bytes));
  return absl::OkStatus();
}

Tensor LinearRunner::Scratch(int64_t rows, int64_t columns, DType dtype) {
  const Tensor tensor = AlignedTensor(scratch_.data(), rows, columns, dtype);
  if (tensor.bytes().size() <= scratch_.size()) return tensor;
  launcher_.stream.Check(absl::InternalError("a product is larger than its reserved memory"));
  return {};
}

void LinearRunner::Run(const LinearOp& op) {
  if (op.input.rows == 0 || !launcher_.stream.status().ok()) return;
  const Kernel kernel =
      blas_ ? selection_.choices.For(ShapeOf(op), op.input.rows) : Kernel::kPortable;
  if (kernel == Kernel::kPortable) return RunOwnKernel(op);
  const absl::StatusOr<bool> queued =
      RunBlas(op, static_cast<size_t>(kernel) - static_cast<size_t>(Kernel::kFirstBlas));
  if (!queued.ok()) return launcher_.stream.Check(queued.status());
  if (!*queued) return RunOwnKernel(op);
  selection_.NoteUse(kernel);
}

void LinearRunner::Run(const HeadLinearOp& op) {
  RunGrouped({.input = op.input, .weight = op.weight, .output = op.output},
             {.parts = static_cast<int>(op.weight->parts),
              .rows = static_cast<int>(op.input.rows),
              .input_step = static_cast<int>(op.input_step),
              .output_step = static_cast<int>(op.output_step)});
}

void LinearRunner::Run(const ExpertLinearOp& op) {
  const Kernel kernel = selection_.choices.For(ShapeOf(op), std::ssize(op.sorted.order));
  if (kernel != Kernel::kPortable) {
    launcher_(
        "launch CUTLASS",
        kernel == Kernel::kCutlassBy128 ? Vendor().ExpertProductBy128 : Vendor().ExpertProductBy32,
        op, selection_.scratch);
    return selection_.NoteUse(kernel);
  }
  RunGrouped(
      {.input = op.input, .weight = op.weight, .activation = op.activation, .output = op.output},
      {.parts = static_cast<int>(op.weight->parts),
       .rows = static_cast<int>(op.output.rows),
       .usual_rows = static_cast<int>(op.output.rows /
                                      std::max({op.all_experts, op.weight->parts, int64_t{1}})),
       .offsets = op.sorted.offsets.data(),
       .order = op.sorted.order.data(),
       .routes_per_input = op.routes_per_input});
}

void LinearRunner::RunGrouped(const LinearOp& op, const Grouping& grouping) {
  if (grouping.parts == 0) return;
  const auto product =
      op.weight->dtype == DType::kF32 ? Kernels().FloatProduct : Kernels().GroupedProduct;
  launcher_("launch a product", product, op, grouping);
}

absl::StatusOr<bool> LinearRunner::RunBlas(const LinearOp& op, size_t algorithm) {
  const Tensor weight = ViewOf(*op.weight);
  if (BlasDoesItAll(op)) {
    return blas_->Multiply(launcher_.stream.handle(),
                           {op.input, weight, op.bias, op.scale, op.output}, algorithm);
  }
  const Tensor products = Scratch(op.input.rows, weight.rows, weight.dtype);
  RETURN_IF_ERROR(launcher_.stream.status());
  ASSIGN_OR_RETURN(
      const bool queued,
      blas_->Multiply(launcher_.stream.handle(),
                      {.input = op.input, .weight = weight, .output = products}, algorithm));
  if (queued) launcher_("launch an activation", Kernels().Activate, products, op);
  return queued;
}

void LinearRunner::RunOwnKernel(LinearOp op) {
  if (op.weight->dtype == DType::kF32) {
    return RunGrouped(op, {.rows = static_cast<int>(op.input.rows)});
  }
  if (!HasAlignedRows(op.input)) {
    const Tensor from = op.input;
    op.input = Scratch(from.rows, from.columns, from.dtype);
    const JoinSharesOp copy{from, {from.columns}, /*ranks=*/1, op.input};
    launcher_("launch a copy", Kernels().JoinShares, copy);
  }
  launcher_("launch a product", Kernels().TensorCoreProduct, op);
}

}  // namespace chorus::cuda
