#include "runtime/cuda/fp8_inputs.h"

#include "runtime/cuda/kernel_library.h"
#include "runtime/cuda/sizes.h"
#include "util/status.h"

namespace chorus::cuda {

Fp8Rows Fp8RowsIn(std::span<std::byte> memory, const Tensor& rows) {
  if (!rows || rows.dtype == DType::kF32 || rows.columns % kFp8Alignment != 0 ||
      Fp8InputBytes(rows.rows, rows.columns) > memory.size()) {
    return {};
  }
  return {reinterpret_cast<uint8_t*>(memory.data()),
          reinterpret_cast<float*>(memory.data() + rows.rows * rows.columns)};
}

absl::Status Fp8Inputs::Reserve(DeviceMemory& memory, size_t bytes) {
  Forget();
  memory_ = {};
  if (bytes == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(memory_, memory.Allocate(bytes));
  return absl::OkStatus();
}

Fp8Rows Fp8Inputs::Offer(const Tensor& output, const WeightFormat& next_format) {
  const Fp8Rows room = KindOf(next_format).fp8_inputs ? RoomFor(output) : Fp8Rows();
  copied_ = room.codes != nullptr ? output : Tensor();
  copied_by_ = launcher_.stream.calls() + 1;
  return room;
}

Fp8Rows Fp8Inputs::Take(const Tensor& input) {
  // A product with block scales may take only the copy's first rows.
  const bool is_copied = launcher_.stream.calls() == copied_by_ && input.data == copied_.data &&
                         input.rows <= copied_.rows && input.columns == copied_.columns &&
                         input.stride == copied_.stride;
  const Fp8Rows room = RoomFor(is_copied ? copied_ : input);
  if (room.codes != nullptr && !is_copied) {
    launcher_("launch a rounding to FP8", Kernels().QuantizeRows, input, room);
  }
  Forget();
  return room;
}

}  // namespace chorus::cuda
