// Knows where each of a model's weights lies, and can move them all to the host and back.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/backend.h"

namespace chorus {

// A weight gets its memory when it is first written, and is overwritten in place from then on.
// Matrices and tables must stay where they are for as long as the store is used.
class WeightStore {
 public:
  explicit WeightStore(Backend& backend) : backend_(backend) {}

  Backend& backend() const { return backend_; }
  bool empty() const { return weights_.empty(); }
  bool Holds(const Matrix& matrix) const { return weights_.contains(&matrix); }
  std::vector<const Matrix*> matrices() const;
  // The matrices that were widened because their tensors differ in format, each by its first one.
  const std::set<std::string>& widened() const { return widened_; }
  void NoteWidened(const std::string& tensor) { widened_.insert(tensor); }

  // Goes before WriteRows, which must then write all of the matrix.
  absl::Status BeginMatrix(const MatrixShape& shape, Matrix& matrix);
  // As Backend::WriteMatrixRows.
  void WriteRows(const Tensor& rows, int64_t first_row, Matrix& matrix);
  void WriteRows(const QuantizedRows& rows, int64_t first_row, Matrix& matrix);
  absl::Status WriteTable(std::span<const float> values, int64_t rows, DType dtype,
                          OwnedTensor& table);

  // A move is a copy, which may run out of memory, and then the release of one of the two sides.
  // Meanwhile the ranks can agree on which. Writes go to the host's side, if there is one.
  // Weights come back to other addresses.
  absl::Status CopyToHost();
  absl::Status CopyToDevice();
  void FreeOnHost();
  void FreeOnDevice();

 private:
  struct Weight {
    Matrix* matrix = nullptr;  // one of these two
    OwnedTensor* table = nullptr;
    size_t bytes = 0;
    Buffer on_host;
    // The host has the matrix row after row, as it was read, and not in the back end's layout.
    bool plain = false;

    Buffer& on_device() const { return matrix != nullptr ? matrix->memory : table->memory; }
    void PlaceOnDevice(Buffer memory) const;
    Tensor PlainRows() const;
    QuantizedRows PlainPart(int64_t part) const;  // of a quantised matrix
    size_t HostBytes() const;
  };

  Backend& backend_;
  std::map<const void*, Weight> weights_;  // by the address of the matrix or table
  std::set<std::string> widened_;
};

}  // namespace chorus
