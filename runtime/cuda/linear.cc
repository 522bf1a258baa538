#include "runtime/cuda/linear.h"

#include "runtime/cuda/kernel_library.h"
#include "runtime/cuda/sizes.h"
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

LinearOp SomeTokens(LinearOp op, Range tokens) {
  op.input = op.input.Rows(tokens);
  op.output = op.output.Rows(tokens);
  op.next_format = {};
  return op;
}

}  // namespace

absl::Status LinearRunner::Reserve(DeviceMemory& memory, size_t bytes, size_t fp8_input_bytes) {
  scratch_ = {};
  ASSIGN_OR_RETURN(scratch_, memory.Allocate(bytes));
  return fp8_inputs_.Reserve(memory, fp8_input_bytes);
}

Tensor LinearRunner::Scratch(int64_t rows, int64_t columns, DType dtype) {
  const Tensor tensor = AlignedTensor(scratch_.data(), rows, columns, dtype);
  if (tensor.bytes().size() <= scratch_.size()) return tensor;
  launcher_.stream.Check(absl::InternalError("a product is larger than its reserved memory"));
  return {};
}

void LinearRunner::Run(const LinearOp& op) {
  if (op.input.rows == 0 || !launcher_.stream.status().ok()) return;
  const Kernel kernel = selection_.choices.For(ShapeOf(op), op.input.rows);
  if (kernel == Kernel::kPortable) return RunOwnKernel(op);
  if (CandidateOf(kernel).source == KernelSource::kOursForHopper) {
    const Fp8Rows inputs =
        kernel == Kernel::kFp8WarpGroups ? fp8_inputs_.Take(op.input) : Fp8Rows();
    if (!RunWarpGroups(op, {.rows = static_cast<int>(op.input.rows)}, inputs)) RunOwnKernel(op);
    return;
  }
  const bool by_blocks =
      CandidateOf(kernel).source == KernelSource::kCublasLtFp8 && op.weight->format.groups > 0;
  const int64_t tokens = op.input.rows;
  const int64_t taken = by_blocks ? tokens - tokens % kBlockScaledTokens : tokens;
  const absl::StatusOr<bool> queued =
      RunBlas(taken < tokens ? SomeTokens(op, {0, taken}) : op, kernel);
  if (!queued.ok()) return launcher_.stream.Check(queued.status());
  if (!*queued) return RunOwnKernel(op);
  if (taken < tokens) RunOwnKernel(SomeTokens(op, {taken, tokens}));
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
  const WeightFormat& format = op.weight->format;
  const KernelSource source = CandidateOf(kernel).source;
  // CUTLASS reads block scales where they lie, and only in fp32.
  if (source == KernelSource::kVendorLibrary &&
      (format.groups == 0 || format.scale == ScaleType::kF32)) {
    auto product = Vendor().Fp8ExpertProduct;
    if (kernel == Kernel::kCutlassBy128) product = Vendor().ExpertProductBy128;
    if (kernel == Kernel::kCutlassBy32) product = Vendor().ExpertProductBy32;
    launcher_("launch CUTLASS", product, op, selection_.scratch);
    return selection_.NoteUse(kernel);
  }
  const LinearOp product{.input = op.input,
                         .weight = op.weight,
                         .bias = op.bias,
                         .activation = op.activation,
                         .output = op.output,
                         .gate_shape = op.gate_shape};
  const int64_t all_experts = std::max({op.all_experts, op.weight->parts, int64_t{1}});
  const Grouping grouping{.parts = static_cast<int>(op.weight->parts),
                          .rows = static_cast<int>(op.output.rows),
                          .usual_rows = static_cast<int>(op.output.rows / all_experts),
                          .offsets = op.sorted.offsets.data(),
                          .order = op.sorted.order.data(),
                          .routes_per_input = op.routes_per_input};
  if (source == KernelSource::kOursForHopper) {
    const Fp8Rows inputs = kernel == Kernel::kFp8WarpGroups ? RoundInputs(op) : Fp8Rows();
    if (RunWarpGroups(product, grouping, inputs)) return;
  }
  RunGrouped(product, grouping);
}

Fp8Rows LinearRunner::RoundInputs(const ExpertLinearOp& op) {
  const Fp8Rows room = Fp8RowsIn(selection_.scratch, op.input);
  if (room.codes != nullptr)
    launcher_("launch a rounding to FP8", Kernels().QuantizeRoutedRows, op, room);
  return room;
}

bool LinearRunner::RunWarpGroups(const LinearOp& op, const Grouping& grouping, Fp8Rows inputs) {
  if (!HasAlignedRows(op.input) || (op.output.dtype != DType::kF32 && !HasAlignedRows(op.output)))
    return false;
  launcher_("launch a product", Kernels().WarpGroupProduct, op, grouping, inputs);
  selection_.NoteUse(inputs.codes != nullptr ? Kernel::kFp8WarpGroups : Kernel::kWarpGroups);
  return true;
}

void LinearRunner::RunGrouped(const LinearOp& op, const Grouping& grouping) {
  if (grouping.parts == 0) return;
  auto product =
      op.weight->format.is_quantized() ? Kernels().QuantizedProduct : Kernels().GroupedProduct;
  if (op.weight->dtype == DType::kF32) product = Kernels().FloatProduct;
  launcher_("launch a product", product, op, grouping);
}

absl::StatusOr<bool> LinearRunner::RunBlas(const LinearOp& op, Kernel kernel) {
  const Matrix& weight = *op.weight;
  const bool alone = BlasDoesItAll(op);
  BlasProduct product{op.input, ViewOf(weight), op.bias, op.scale, op.output};
  if (!alone) {
    product = {.input = op.input,
               .weight = product.weight,
               .output = Scratch(op.input.rows, weight.rows, weight.dtype)};
    RETURN_IF_ERROR(launcher_.stream.status());
  }
  const auto after = [&](Kernel first) {
    return static_cast<size_t>(kernel) - static_cast<size_t>(first);
  };
  absl::StatusOr<bool> queued;
  if (CandidateOf(kernel).source == KernelSource::kCublasLtFp8) {
    queued = MultiplyFp8(weight, product, after(Kernel::kFirstFp8Blas));
  } else if (weight.format.is_quantized()) {
    queued = MultiplyWidened(weight, product, after(Kernel::kFirstBlas));
  } else {
    queued = blas_->Multiply(launcher_.stream.handle(), product, after(Kernel::kFirstBlas));
  }
  fp8_inputs_.Forget();
  if (queued.value_or(false) && !alone) {
    launcher_("launch an activation", Kernels().Activate, product.output, op,
              fp8_inputs_.Offer(op.output, op.next_format));
  }
  return queued;
}

absl::StatusOr<bool> LinearRunner::MultiplyWidened(const Matrix& weight, BlasProduct product,
                                                   size_t algorithm) {
  constexpr int64_t kSliceUnit = 128;  // rows, so that slices are whole tiles and stay aligned
  const int64_t room = std::min(std::ssize(selection_.scratch), kMostWidenedBytes) /
                       (product.weight.stride * SizeOf(weight.dtype));
  const int64_t most_rows = room >= weight.rows ? weight.rows : room / kSliceUnit * kSliceUnit;
  if (most_rows == 0) return false;
  const int64_t step = RoundUp(CeilDiv(weight.rows, CeilDiv(weight.rows, most_rows)), kSliceUnit);
  for (int64_t first = 0; first < weight.rows; first += step) {
    const Range rows{first, std::min(first + step, weight.rows)};
    const BlasProduct slice{
        product.input,
        AlignedTensor(selection_.scratch.data(), rows.size(), weight.columns, weight.dtype),
        product.bias ? product.bias.Columns(rows) : Tensor(), product.scale,
        product.output.Columns(rows)};
    launcher_("launch a widening", Kernels().WidenRows, weight, first, slice.weight);
    RETURN_IF_ERROR(launcher_.stream.status());
    ASSIGN_OR_RETURN(const bool queued,
                     blas_->Multiply(launcher_.stream.handle(), slice, algorithm));
    if (!queued) return false;
  }
  return true;
}

absl::StatusOr<bool> LinearRunner::MultiplyFp8(const Matrix& weight, BlasProduct product,
                                               size_t algorithm) {
  const int64_t tokens = product.input.rows;
  const int64_t blocks = weight.format.groups;
  const std::span scales(reinterpret_cast<float*>(selection_.scratch.data()),
                         selection_.scratch.size() / sizeof(float));
  if (!HasAlignedRows(product.output) || blocks * (weight.rows + tokens) > std::ssize(scales))
    return false;
  const Fp8Rows inputs = fp8_inputs_.Take(product.input);
  if (inputs.codes == nullptr) return false;
  product.input = {reinterpret_cast<std::byte*>(inputs.codes), weight.dtype, tokens,
                   weight.columns};
  product.weight.stride = CodesOf(weight).code_pitch();
  if (blocks == 0) {
    product.scaling = Fp8Scaling::kRows;
    product.weight_scales = CodesOf(weight).row_scales;
    product.input_scales = inputs.scales;
  } else {
    float* input_scales = scales.data() + blocks * weight.rows;
    launcher_("launch a copy", Kernels().SpreadScales, weight, scales.data(),
              std::span<const float>(inputs.scales, tokens), input_scales);
    product.scaling = Fp8Scaling::kBlocks;
    product.weight_scales = scales.data();
    product.input_scales = input_scales;
  }
  RETURN_IF_ERROR(launcher_.stream.status());
  return blas_->Multiply(launcher_.stream.handle(), product, algorithm);
}

void LinearRunner::RunOwnKernel(LinearOp op) {
  const Grouping one_group{.rows = static_cast<int>(op.input.rows)};
  if (op.weight->dtype == DType::kF32) return RunGrouped(op, one_group);
  if (!HasAlignedRows(op.input)) {
    const Tensor from = op.input;
    op.input = Scratch(from.rows, from.columns, from.dtype);
    const JoinSharesOp copy{from, {from.columns}, /*ranks=*/1, op.input};
    launcher_("launch a copy", Kernels().JoinShares, copy);
  }
  if (op.weight->format.is_quantized()) return RunGrouped(op, one_group);
  launcher_("launch a product", Kernels().TensorCoreProduct, op);
}

}  // namespace chorus::cuda
