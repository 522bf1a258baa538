#include "runtime/tensor_parallel.h"

#include "runtime/util/status.h"

namespace chorus {

absl::Status TensorParallel::Reserve(int64_t rows, SplitAxis axis) {
  const int64_t values = rows * WidestShare(axis);
  if (group_.size() == 1 || values <= outgoing_.columns) return absl::OkStatus();
  ASSIGN_OR_RETURN(outgoing_, backend_.AllocateActivations(1, values));
  ASSIGN_OR_RETURN(incoming_, backend_.AllocateActivations(group_.size(), values));
  return absl::OkStatus();
}

Tensor TensorParallel::Part(const Tensor& whole, SplitAxis axis) const {
  if (group_.size() == 1) return whole;
  return {outgoing_.data, whole.dtype, whole.rows, Mine(axis).size(), WidestShare(axis)};
}

absl::Status TensorParallel::Gather(const Tensor& whole, SplitAxis axis) {
  if (group_.size() == 1) return absl::OkStatus();
  const Tensor all{incoming_.data, whole.dtype, whole.rows * group_.size(), WidestShare(axis)};
  RETURN_IF_ERROR(group_.AllGather(Part(whole, axis).bytes(), all.bytes()));
  for (int rank = 0; rank < group_.size(); ++rank) {
    const Range columns = ShareOf(axis, rank);
    const Tensor theirs = all.Rows(Range{rank, rank + 1} * whole.rows);
    backend_.Copy(theirs.Columns({0, columns.size()}), whole.Columns(columns));
  }
  return absl::OkStatus();
}

absl::Status TensorParallel::Sum(const Tensor& values) {
  return group_.AllReduceSum({values.row(0), static_cast<size_t>(values.rows * values.columns)});
}

MatrixShare TensorParallel::ProjectionShare(int64_t outputs, SplitAxis inputs) const {
  if (exact_) return {Mine({outputs}), {0, inputs.size()}};
  return {{0, outputs}, Mine(inputs)};
}

absl::Status TensorParallel::Project(LinearOp op, SplitAxis inputs) {
  const Tensor output = op.output;
  if (exact_) {
    RETURN_IF_ERROR(Gather(op.input, inputs));
    op.output = Part(output, {output.columns});
    backend_.Linear(op);
    return Gather(output, {output.columns});
  }
  op.input = Part(op.input, inputs);
  if (group_.rank() != 0) op.bias = {};
  backend_.Linear(op);
  return Sum(output);
}

}  // namespace chorus
