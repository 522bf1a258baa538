#include "runtime/backend.h"

#include <algorithm>
#include <vector>

#include "util/status.h"

namespace chorus {
namespace {

constexpr int64_t kRandomValuesAtOnce = 1 << 18;

// Holds the first [rows, columns] values of a field in host memory.
class RandomBlock {
 public:
  RandomBlock(const RandomField& field, int64_t rows, int64_t columns, DType dtype)
      : bytes_(rows * columns * SizeOf(dtype)), tensor_{bytes_.data(), dtype, rows, columns} {
    std::vector<float> values(columns);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) values[column] = field.At(row, column);
      ConvertValues(values.data(), DType::kF32, tensor_.row<std::byte>(row), dtype, columns);
    }
  }

  const Tensor& tensor() const { return tensor_; }

 private:
  std::vector<std::byte> bytes_;
  Tensor tensor_;
};

}  // namespace

void Backend::RandomizeMatrixRows(const RandomField& field, Range rows, Matrix& matrix) {
  const int64_t step = RoundUp(CeilDiv(kRandomValuesAtOnce, matrix.columns + 1), 64);
  for (int64_t first = 0; first < rows.size(); first += step) {
    const RandomBlock block(field.From(first), std::min(step, rows.size() - first), matrix.columns,
                            matrix.dtype);
    WriteMatrixRows(block.tensor(), rows.begin + first, matrix);
  }
}

void Backend::FillRandom(const RandomField& field, const Tensor& tensor) {
  for (int64_t row = 0; row < tensor.rows; ++row) {
    for (int64_t first = 0; first < tensor.columns; first += kRandomValuesAtOnce) {
      const Range columns{first, std::min(first + kRandomValuesAtOnce, tensor.columns)};
      const RandomBlock block(field.From(row, first), 1, columns.size(), tensor.dtype);
      Upload(block.tensor().bytes(), tensor.Columns(columns).row<std::byte>(row));
    }
  }
}

absl::StatusOr<OwnedTensor> Backend::AllocateTensor(int64_t rows, int64_t columns, DType dtype) {
  ASSIGN_OR_RETURN(Buffer memory, Allocate(rows * columns * SizeOf(dtype)));
  const Tensor view{memory.data(), dtype, rows, columns};
  return OwnedTensor{view, std::move(memory)};
}

absl::StatusOr<OwnedTensor> Backend::UploadVector(std::span<const float> values, DType dtype) {
  ASSIGN_OR_RETURN(OwnedTensor tensor, AllocateTensor(1, std::ssize(values), dtype));
  std::vector<std::byte> converted(tensor.bytes().size());
  ConvertValues(values.data(), DType::kF32, converted.data(), dtype, values.size());
  Upload(converted, tensor.data);

  return tensor;
}

}  // namespace chorus
