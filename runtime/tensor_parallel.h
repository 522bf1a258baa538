// Joins the partial results of a tensor-parallel group, exactly or in Megatron's cheaper way.
#pragma once

#include "absl/status/statusor.h"
#include "parallel/communicator.h"
#include "parallel/range.h"
#include "runtime/backend.h"

namespace chorus {

// A tensor dimension that is cut into `units` of `unit_size`, such as heads, and shared by ranks.
struct SplitAxis {
  int64_t units;
  int64_t unit_size = 1;

  int64_t size() const { return units * unit_size; }
};

// The part of a weight matrix that one rank holds.
struct MatrixShare {
  Range rows;
  Range columns;
};

class TensorParallel {
 public:
  // If `exact`, no sum is ever split between ranks, so results don't depend on the group's size.
  TensorParallel(Backend& backend, Communicator& group, bool exact)
      : backend_(backend), group_(group), exact_(exact) {}

  Range Mine(SplitAxis axis) const { return ShareOf(axis, group_.rank()); }

  // Makes room for joins of up to `rows` rows along `axis`.
  absl::Status Reserve(int64_t rows, SplitAxis axis);

  // Where to put this rank's columns of `whole` before calling Gather with the same arguments.
  Tensor Part(const Tensor& whole, SplitAxis axis) const;
  absl::Status Gather(const Tensor& whole, SplitAxis axis);

  // Sums `values`, which has no padding, over the ranks. Exact if all but one hold zeros.
  absl::Status Sum(const Tensor& values);

  // A projection whose inputs were computed in shares: Megatron's row-parallel layer.
  MatrixShare ProjectionShare(int64_t outputs, SplitAxis inputs) const;
  // `op.input` is the whole input, of which this rank has filled Part(op.input, inputs). The weight
  // and bias follow ProjectionShare. Every rank gets the whole `op.output`.
  absl::Status Project(LinearOp op, SplitAxis inputs);

 private:
  Range ShareOf(SplitAxis axis, int rank) const {
    return Share(axis.units, rank, group_.size()) * axis.unit_size;
  }
  int64_t WidestShare(SplitAxis axis) const {
    return CeilDiv(axis.units, group_.size()) * axis.unit_size;
  }

  Backend& backend_;
  Communicator& group_;
  bool exact_;
  OwnedTensor outgoing_;  // [rows, widest share]
  OwnedTensor incoming_;  // [ranks, rows, widest share]
};

}  // namespace chorus
