// Moves this rank's share of each weight from a checkpoint to a back end, a few rows at a time.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "models/checkpoint/checkpoint.h"
#include "models/checkpoint/weight_spec.h"
#include "models/checkpoint/weight_store.h"

namespace chorus {

// Weights are requested first and loaded together, so that a wrong shape or a lack of memory is
// found before the first is read.
class WeightLoader {
 public:
  // A checkpoint of the bare model, without its head, lacks `base_prefix` in its names.
  WeightLoader(const Checkpoint& checkpoint, std::string base_prefix, WeightStore& store,
               DType dtype)
      : checkpoint_(checkpoint),
        base_prefix_(std::move(base_prefix)),
        store_(store),
        backend_(store.backend()),
        dtype_(dtype) {}

  bool Has(const std::string& tensor) const { return checkpoint_.Has(StoredName(tensor)); }
  // Whether this rank's shares of two matrices of one segment and one shape are equal.
  absl::StatusOr<bool> AreEqual(const WeightSpec& first, const WeightSpec& second);

  // The targets must stay where they are until LoadAll.
  void Request(WeightSpec spec, Matrix& target) { RequestParts({std::move(spec)}, {0, 1}, target); }
  // A matrix with a part for each of `parts[mine]`, which have one shape. The rest are only
  // checked.
  void RequestParts(std::vector<WeightSpec> parts, Range mine, Matrix& target) {
    requests_.push_back({std::move(parts), loading_ ? mine : Range{}, &target, nullptr});
  }
  // The target gets a row for each column, or one for a vector.
  void Request(WeightSpec spec, OwnedTensor& target) {
    requests_.push_back({{std::move(spec)}, {0, loading_ ? 1 : 0}, nullptr, &target});
  }
  // Whether the requests that follow are loaded. Those of other pipeline stages are only checked.
  void SetLoading(bool loading) { loading_ = loading; }
  // Finds a missing tensor, a wrong shape or a lack of memory. It goes before LoadAll.
  absl::Status CheckRequests() const;
  // Looks for values that are not finite: in all of a small tensor, and in rows from all over a
  // large one. Training that diverges spoils whole tensors, and reading all twice would slow a
  // reload.
  absl::Status CheckValues();
  absl::Status LoadAll();

  // The stored tensors that no request names.
  std::vector<std::string> Unrequested() const;

 private:
  struct PendingWeight {
    std::vector<WeightSpec> parts;
    Range loaded;
    Matrix* matrix;
    OwnedTensor* table;
  };

  // Where a segment lies in the checkpoint.
  struct Source {
    std::string name;
    DType dtype;
    Range rows;
  };

  using RowsVisitor = absl::FunctionRef<absl::Status(const Tensor& rows, int64_t first_row)>;

  std::string StoredName(const std::string& tensor) const;
  absl::StatusOr<Source> Locate(const WeightSpec& spec, size_t segment) const;
  DType DTypeOf(const WeightSpec& spec) const { return spec.fp32 ? DType::kF32 : dtype_; }
  // The result is in DTypeOf(spec), and lasts until the next call.
  absl::StatusOr<Tensor> ReadRows(const WeightSpec& spec, const Source& source, Range rows);
  absl::Status CheckSegment(const WeightSpec& spec, size_t segment);
  absl::Status VisitRows(const WeightSpec& spec, RowsVisitor visit);
  // Visits no rows unless the checkpoint is random. `rows` count through the segments' shares.
  void VisitRandomRows(const WeightSpec& spec,
                       absl::FunctionRef<void(const RandomField&, Range rows)> visit) const;
  absl::Status LoadMatrix(std::span<const WeightSpec> parts, Matrix& matrix);
  absl::Status LoadTable(const WeightSpec& spec, OwnedTensor& table);

  const Checkpoint& checkpoint_;
  std::string base_prefix_;
  WeightStore& store_;
  Backend& backend_;
  DType dtype_;
  bool loading_ = true;
  std::vector<PendingWeight> requests_;
  std::vector<std::byte> values_;
  std::vector<std::byte> spare_;
};

}  // namespace chorus
