// Moves this rank's share of each weight from a checkpoint to a back end, a few rows at a time.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "models/checkpoint/checkpoint.h"
#include "models/checkpoint/weight_spec.h"
#include "models/checkpoint/weight_store.h"
#include "models/quantize/options.h"
#include "models/quantize/quantizer.h"
#include "runtime/cpu/thread_pool.h"

namespace chorus {

struct QuantizationConfig;

struct LoadingOptions {
  DType dtype = DType::kBF16;
  QuantizeOptions quantize;
  const QuantizationConfig* declared = nullptr;  // stands in for a checkpoint without values
  int threads = 1;                               // that quantise
};

// Weights are requested first and loaded together, so that a wrong shape or a lack of memory is
// found before the first is read.
class WeightLoader {
 public:
  // A checkpoint of the bare model, without its head, lacks `base_prefix` in its names.
  WeightLoader(const Checkpoint& checkpoint, std::string base_prefix, WeightStore& store,
               const LoadingOptions& options)
      : checkpoint_(checkpoint),
        base_prefix_(std::move(base_prefix)),
        store_(store),
        backend_(store.backend()),
        options_(options) {}

  bool Has(const std::string& tensor) const { return checkpoint_.Has(StoredName(tensor)); }
  // Whether this rank's shares of two matrices of one segment and one shape are equal.
  absl::StatusOr<bool> AreEqual(const WeightSpec& first, const WeightSpec& second);

  // Whether `target` would be quantised if it were requested so.
  bool WouldQuantize(const WeightSpec& spec, const Matrix& target) const;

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
  // Finds a missing tensor, a wrong shape or a lack of memory, and chooses each matrix's format.
  // It goes before LoadAll.
  absl::Status CheckRequests();
  // Looks for values that are not finite: in all of a small tensor, and in rows from all over a
  // large one. Training that diverges spoils whole tensors, and reading all twice would slow a
  // reload.
  absl::Status CheckValues();
  absl::Status LoadAll();

  // The stored tensors that no request names.
  std::vector<std::string> Unrequested() const;

 private:
  // How a matrix gets its values.
  struct Storage {
    WeightFormat whole;   // of whole rows, before this rank's columns are taken
    bool rounds = false;  // they are quantised here, and not in the checkpoint
    bool mixed = false;   // it is widened, as its stored tensors differ in format
  };

  struct PendingWeight {
    std::vector<WeightSpec> parts;
    Range loaded;
    Matrix* matrix;
    OwnedTensor* table;
    Storage storage;

    std::span<const WeightSpec> my_parts() const {
      return std::span(parts).subspan(loaded.begin, loaded.size());
    }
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
  DType DTypeOf(const WeightSpec& spec) const { return spec.fp32 ? DType::kF32 : options_.dtype; }
  // The result lasts until the next call.
  absl::StatusOr<Tensor> ReadRows(const WeightSpec& spec, const Source& source, Range rows,
                                  DType dtype);
  absl::Status CheckSegment(const WeightSpec& spec, size_t segment);
  absl::Status VisitRows(const WeightSpec& spec, RowsVisitor visit);
  // Visits no rows unless the checkpoint is random. `rows` count through the segments' shares.
  void VisitRandomRows(const WeightSpec& spec,
                       absl::FunctionRef<void(const RandomField&, Range rows)> visit) const;
  absl::Status LoadMatrix(std::span<const WeightSpec> parts, const Storage& storage,
                          Matrix& matrix);
  absl::Status LoadTable(const WeightSpec& spec, OwnedTensor& table);
  absl::Status CheckMemory() const;

  // In weight_loader_quantized.cc.
  absl::StatusOr<StoredTensor> DescribeOrPredict(const WeightSpec& spec,
                                                 const Segment& segment) const;
  absl::StatusOr<Storage> StoredFormat(std::span<const WeightSpec> parts) const;
  absl::StatusOr<Storage> ChooseStorage(std::span<const WeightSpec> parts,
                                        const Matrix& target) const;
  MatrixShape ShapeOf(std::span<const WeightSpec> parts, const Storage& storage) const;
  absl::Status LoadQuantizedPart(const WeightSpec& spec, const Storage& storage, int64_t first_row,
                                 Matrix& matrix);
  // Both fill `target` with whole rows of a segment, from its share's row `first` on.
  absl::Status ReadCodes(const WeightSpec& spec, size_t segment, bool rounds, int64_t first,
                         const QuantizedRows& target);
  void MakeRandomCodes(const WeightSpec& spec, size_t segment, bool rounds, int64_t first,
                       const QuantizedRows& target);
  // Calls `work` on several threads, with pieces of `rows`.
  void ShareRows(int64_t rows, absl::FunctionRef<void(Range)> work);

  const Checkpoint& checkpoint_;
  std::string base_prefix_;
  WeightStore& store_;
  Backend& backend_;
  LoadingOptions options_;
  bool loading_ = true;
  std::vector<PendingWeight> requests_;
  std::vector<std::byte> values_;
  std::vector<std::byte> spare_;
  HostRows whole_rows_;
  HostRows my_columns_;
  std::unique_ptr<cpu::ThreadPool> pool_;  // started on first use
};

}  // namespace chorus
