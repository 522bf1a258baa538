#include "runtime/check/workbench.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/check/random_codes.h"

namespace chorus::check {
namespace {

constexpr std::byte kPoison{0xFF};

// The bytes of a tensor like `like` that holds `values`, with poison in its padding.
std::vector<std::byte> Encode(std::span<const float> values, const Tensor& like) {
  std::vector<std::byte> bytes(like.bytes().size(), kPoison);
  Tensor host = like;
  host.data = bytes.data();
  for (int64_t row = 0; row < host.rows; ++row) {
    ConvertValues(&values[row * host.columns], DType::kF32, host.row<std::byte>(row), host.dtype,
                  host.columns);
  }
  return bytes;
}

void WriteRandomCodes(std::span<const float> values, Backend& backend, Matrix& matrix) {
  const float spread = 4 / std::sqrt(static_cast<float>(matrix.columns));
  for (int64_t first = 0; first < matrix.parts * matrix.rows; first += matrix.rows) {
    std::vector<uint64_t> seeds(matrix.rows);
    for (int64_t row = 0; row < matrix.rows; ++row) {
      for (const float value : values.subspan((first + row) * matrix.columns, matrix.columns))
        seeds[row] = MixKey(seeds[row], std::bit_cast<uint32_t>(value));
    }
    backend.WriteQuantizedRows(RandomCodes(matrix.format, matrix.columns, seeds, spread).rows(),
                               first, matrix);
  }
}

}  // namespace

absl::StatusOr<std::byte*> Workbench::Allocate(size_t bytes) {
  ASSIGN_OR_RETURN(Buffer buffer, backend_.Allocate(bytes));
  backend_.Upload(std::vector(bytes, kPoison), buffer.data());
  return memory_.emplace_back(std::move(buffer)).data();
}

absl::StatusOr<const std::byte*> Workbench::Fetch(std::span<const std::byte> device) {
  if (fetched_.size() < device.size()) {
    ASSIGN_OR_RETURN(fetched_, backend_.AllocateOnHost(device.size()));
  }
  if (!device.empty()) backend_.Download(device, fetched_.data());
  RETURN_IF_ERROR(backend_.Finish());
  return fetched_.data();
}

absl::StatusOr<Tensor> Workbench::NewTensor(int64_t rows, int64_t columns, DType dtype,
                                            Layout layout) {
  Tensor tensor{.dtype = dtype, .rows = rows, .columns = columns};
  int64_t margin = 0;  // values before the first row and after the last
  if (layout != Layout::kDense) {
    const int odd = layout == Layout::kUnaligned ? 1 : 0;
    tensor.stride = RoundUp(columns + 1, 8) + odd;
    margin = 2 * RoundUp(columns, 8) + odd;
  }
  const size_t bytes = (rows * tensor.stride + 2 * margin) * SizeOf(dtype);
  ASSIGN_OR_RETURN(std::byte* const memory, Allocate(bytes));
  tensor.data = memory + margin * SizeOf(dtype);
  if (layout != Layout::kDense) with_gaps_.push_back({tensor, {memory, bytes}});
  return tensor;
}

absl::StatusOr<Tensor> Workbench::Put(std::span<const float> values, int64_t rows, Layout layout) {
  if (values.empty()) return Tensor();
  ASSIGN_OR_RETURN(const Tensor tensor,
                   NewTensor(rows, std::ssize(values) / rows, backend_.activation_dtype(), layout));
  Write(values, tensor);
  return tensor;
}

absl::StatusOr<Tensor> Workbench::PutFloats(std::span<const float> values, int64_t rows,
                                            Layout layout) {
  if (values.empty()) return Tensor();
  ASSIGN_OR_RETURN(const Tensor tensor,
                   NewTensor(rows, std::ssize(values) / rows, DType::kF32, layout));
  Write(values, tensor);
  return tensor;
}

absl::StatusOr<Matrix> Workbench::PutMatrix(std::span<const float> values,
                                            const MatrixShape& shape) {
  ASSIGN_OR_RETURN(Matrix matrix, backend_.AllocateMatrix(shape));
  if (shape.format.is_quantized()) {
    WriteRandomCodes(values, backend_, matrix);
    return matrix;
  }
  Tensor rows{.dtype = shape.dtype, .rows = shape.parts * shape.rows, .columns = shape.columns};
  std::vector<std::byte> bytes = Encode(values, rows);
  rows.data = bytes.data();
  // In pieces, as weights are loaded.
  for (int64_t first = 0; first < rows.rows; first += shape.rows) {
    for (const Range piece : {Range{0, shape.rows / 3}, Range{shape.rows / 3, shape.rows}}) {
      backend_.WriteMatrixRows(rows.Rows(piece + first), first + piece.begin, matrix);
    }
  }
  return matrix;
}

void Workbench::Write(std::span<const float> values, const Tensor& tensor) {
  backend_.Upload(Encode(values, tensor), tensor.data);
}

absl::StatusOr<Values> Workbench::Read(const Tensor& tensor) {
  ASSIGN_OR_RETURN(const std::byte* bytes, Fetch(tensor.bytes()));
  Values values(tensor.rows * tensor.columns);
  for (int64_t row = 0; row < tensor.rows; ++row) {
    ConvertValues(bytes + row * tensor.stride * SizeOf(tensor.dtype), tensor.dtype,
                  &values[row * tensor.columns], DType::kF32, tensor.columns);
  }
  return values;
}

absl::Status Workbench::CheckGaps() {
  for (const auto& [tensor, memory] : with_gaps_) {
    ASSIGN_OR_RETURN(std::vector<std::byte> bytes, ReadArray(memory));
    for (int64_t row = 0; row < tensor.rows; ++row) {
      std::fill_n(bytes.begin() + (tensor.row<std::byte>(row) - memory.data()),
                  tensor.columns * SizeOf(tensor.dtype), kPoison);
    }
    const auto written = std::ranges::find_if(bytes, [](std::byte b) { return b != kPoison; });
    if (written == bytes.end()) continue;
    return absl::DataLossError(
        absl::StrCat("a tensor of ", tensor.rows, " x ", tensor.columns, " with a stride of ",
                     tensor.stride, " was written outside its rows, at byte ",
                     (written - bytes.begin()) - (tensor.data - memory.data())));
  }
  return backend_.Finish();
}

}  // namespace chorus::check
