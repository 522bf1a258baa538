// Moves host values to and from a back end, and owns the memory that they take there.
#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/backend.h"
#include "runtime/check/values.h"
#include "util/status.h"

namespace chorus::check {

// Where a tensor's rows lie in its memory.
enum class Layout {
  kDense,      // the memory holds nothing else
  kPadded,     // there are gaps around the rows, which start on multiples of 16 bytes
  kUnaligned,  // there are gaps, and the rows start on odd and even values in turn
};

// All memory starts as bytes of 0xFF: NaN in every dtype, and -1 as an index.
class Workbench {
 public:
  explicit Workbench(Backend& backend) : backend_(backend) {}
  Workbench(const Workbench&) = delete;
  Workbench& operator=(const Workbench&) = delete;
  // Queued work may still use the memory.
  ~Workbench() { backend_.Finish().IgnoreError(); }

  Backend& backend() const { return backend_; }

  absl::StatusOr<Tensor> NewTensor(int64_t rows, int64_t columns, DType dtype,
                                   Layout layout = Layout::kDense);
  // A tensor of activations that holds `values`; none if there are none.
  absl::StatusOr<Tensor> Put(std::span<const float> values, int64_t rows,
                             Layout layout = Layout::kDense);
  // The same in fp32.
  absl::StatusOr<Tensor> PutFloats(std::span<const float> values, int64_t rows,
                                   Layout layout = Layout::kDense);
  // If the shape is quantised, each row's values only seed its random codes.
  absl::StatusOr<Matrix> PutMatrix(std::span<const float> values, const MatrixShape& shape);

  // These take a whole tensor, or some of its rows. Read waits for the queued work.
  void Write(std::span<const float> values, const Tensor& tensor);
  absl::StatusOr<Values> Read(const Tensor& tensor);

  template <typename T>
  absl::StatusOr<std::span<T>> NewArray(int64_t count) {
    ASSIGN_OR_RETURN(std::byte* const data, Allocate(count * sizeof(T)));
    return std::span(reinterpret_cast<T*>(data), count);
  }

  template <typename T>
  absl::StatusOr<std::span<const T>> PutArray(std::span<const T> items) {
    ASSIGN_OR_RETURN(const std::span<T> array, NewArray<T>(std::ssize(items)));
    backend_.Upload(std::as_bytes(items), std::as_writable_bytes(array).data());
    return array;
  }

  template <typename T>
  absl::StatusOr<std::vector<std::remove_const_t<T>>> ReadArray(std::span<T> array) {
    ASSIGN_OR_RETURN(const std::byte* bytes, Fetch(std::as_bytes(array)));
    std::vector<std::remove_const_t<T>> items(array.size());
    if (!array.empty()) std::memcpy(items.data(), bytes, array.size_bytes());
    return items;
  }

  // Waits for the queued work, and fails if it wrote to a gap around any tensor's rows.
  absl::Status CheckGaps();

 private:
  absl::StatusOr<std::byte*> Allocate(size_t bytes);
  // The copy on the host lasts until the next call.
  absl::StatusOr<const std::byte*> Fetch(std::span<const std::byte> device);

  struct TensorWithGaps {
    Tensor tensor;
    std::span<const std::byte> memory;
  };

  Backend& backend_;
  std::vector<Buffer> memory_;
  std::vector<TensorWithGaps> with_gaps_;
  Buffer fetched_;
};

}  // namespace chorus::check
