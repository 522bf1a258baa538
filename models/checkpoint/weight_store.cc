#include "models/checkpoint/weight_store.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "runtime/quantized_rows.h"
#include "util/status.h"

namespace chorus {

void WeightStore::Weight::PlaceOnDevice(Buffer memory) const {
  if (table != nullptr) table->data = memory.data();
  on_device() = std::move(memory);
}

// They fit, since a back end's layout only adds padding.
Tensor WeightStore::Weight::PlainRows() const {
  return {on_host.data(), matrix->dtype, matrix->parts * matrix->rows, matrix->columns};
}

QuantizedRows WeightStore::Weight::PlainPart(int64_t part) const {
  return QuantizedPlanes(*matrix).In(on_host.data()).Part(part);
}

size_t WeightStore::Weight::HostBytes() const {
  if (matrix == nullptr || !matrix->format.is_quantized()) return bytes;
  return std::max<size_t>(bytes, QuantizedPlanes(*matrix).bytes);
}

std::vector<const Matrix*> WeightStore::matrices() const {
  std::vector<const Matrix*> all;
  for (const Weight& weight : std::views::values(weights_)) {
    if (weight.matrix != nullptr) all.push_back(weight.matrix);
  }
  return all;
}

absl::Status WeightStore::BeginMatrix(const MatrixShape& shape, Matrix& matrix) {
  if (const auto known = weights_.find(&matrix); known != weights_.end()) {
    known->second.plain = known->second.on_host.data() != nullptr;
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(matrix, backend_.AllocateMatrix(shape));
  weights_[&matrix] = {.matrix = &matrix, .bytes = matrix.memory.size()};
  return absl::OkStatus();
}

void WeightStore::WriteRows(const Tensor& rows, int64_t first_row, Matrix& matrix) {
  const Weight& weight = weights_.at(&matrix);
  if (weight.plain) {
    std::ranges::copy(rows.bytes(), weight.PlainRows().row<std::byte>(first_row));
  } else {
    backend_.WriteMatrixRows(rows, first_row, matrix);
  }
}

void WeightStore::WriteRows(const QuantizedRows& rows, int64_t first_row, Matrix& matrix) {
  const Weight& weight = weights_.at(&matrix);
  if (!weight.plain) return backend_.WriteQuantizedRows(rows, first_row, matrix);
  const QuantizedRows part = weight.PlainPart(first_row / matrix.rows);
  CopyPlanes(rows, part.Rows(Range{0, rows.rows} + first_row % matrix.rows),
             [](std::span<const std::byte> plane, std::byte* to) { std::ranges::copy(plane, to); });
}

absl::Status WeightStore::WriteTable(std::span<const float> values, int64_t rows, DType dtype,
                                     OwnedTensor& table) {
  const auto known = weights_.find(&table);
  if (known == weights_.end()) {
    ASSIGN_OR_RETURN(table, backend_.UploadVector(values, dtype));
    table.rows = rows;
    table.columns = table.stride = std::ssize(values) / rows;
    weights_[&table] = {.table = &table, .bytes = table.memory.size()};
    return absl::OkStatus();
  }
  std::vector<std::byte> converted(table.bytes().size());
  ConvertValues(values.data(), DType::kF32, converted.data(), dtype, values.size());
  if (std::byte* on_host = known->second.on_host.data()) {
    std::ranges::copy(converted, on_host);
  } else {
    backend_.Upload(converted, table.data);
  }
  return absl::OkStatus();
}

absl::Status WeightStore::CopyToHost() {
  // All is allocated first, so that no copy is under way when a failure is cleaned up.
  for (Weight& weight : std::views::values(weights_)) {
    ASSIGN_OR_RETURN(weight.on_host, backend_.AllocateOnHost(weight.HostBytes()));
  }
  for (const Weight& weight : std::views::values(weights_))
    backend_.Download(weight.on_device().as<std::byte>(), weight.on_host.data());
  return backend_.Finish();
}

absl::Status WeightStore::CopyToDevice() {
  for (const Weight& weight : std::views::values(weights_)) {
    if (weight.matrix != nullptr) {
      ASSIGN_OR_RETURN(*weight.matrix, backend_.AllocateMatrix(*weight.matrix));
      continue;
    }
    ASSIGN_OR_RETURN(Buffer memory, backend_.Allocate(weight.bytes));
    weight.PlaceOnDevice(std::move(memory));
  }
  for (const Weight& weight : std::views::values(weights_)) {
    if (!weight.plain) {
      backend_.Upload(weight.on_host.as<std::byte>().first(weight.bytes),
                      weight.on_device().data());
      continue;
    }
    for (int64_t part = 0; part < weight.matrix->parts; ++part) {
      const Range rows = Range{part, part + 1} * weight.matrix->rows;
      if (!weight.matrix->format.is_quantized()) {
        backend_.WriteMatrixRows(weight.PlainRows().Rows(rows), rows.begin, *weight.matrix);
      } else if (rows.size() > 0) {
        backend_.WriteQuantizedRows(weight.PlainPart(part), rows.begin, *weight.matrix);
      }
    }
  }
  return backend_.Finish();
}

void WeightStore::FreeOnHost() {
  for (Weight& weight : std::views::values(weights_)) {
    weight.on_host = {};
    weight.plain = false;
  }
}

void WeightStore::FreeOnDevice() {
  for (const Weight& weight : std::views::values(weights_)) weight.PlaceOnDevice({});
}

}  // namespace chorus
