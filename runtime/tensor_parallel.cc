#include "runtime/tensor_parallel.h"

#include <algorithm>

#include "util/status.h"

namespace chorus {
namespace {

constexpr int64_t kWindowAlignment = 4096;

}  // namespace

size_t TensorParallel::WindowBytes(int64_t tokens, int64_t columns, DType dtype, int ranks) {
  return 2 * RoundUp(RoundUp(tokens, ranks) * columns * SizeOf(dtype), kWindowAlignment);
}

absl::StatusOr<OwnedTensor> TensorParallel::AllocateSums(int64_t rows, int64_t columns) {
  if (!has_window()) return backend_.AllocateActivations(rows, columns);
  const Tensor sums{links_.window.data() + window_used_, backend_.activation_dtype(), rows,
                    columns};
  window_used_ += RoundUp(std::ssize(sums.bytes()), kWindowAlignment);
  if (window_used_ > links_.window.size()) return absl::InternalError("the window is too small");
  return OwnedTensor{sums, {}};
}

absl::Status TensorParallel::Reserve(int64_t rows, SplitAxis axis, DType dtype) {
  const size_t bytes = PaddedTokens(rows) * WidestShare(axis) * SizeOf(dtype);
  if (group_.size() == 1 || bytes <= outgoing_.size()) return absl::OkStatus();
  ASSIGN_OR_RETURN(outgoing_, backend_.Allocate(bytes));
  ASSIGN_OR_RETURN(incoming_, backend_.Allocate(group_.size() * bytes));
  return absl::OkStatus();
}

void TensorParallel::FreeMemory() {
  outgoing_ = {};
  incoming_ = {};
  window_used_ = 0;
}

Tensor TensorParallel::Part(const Tensor& whole, SplitAxis axis) const {
  if (group_.size() == 1) return whole;
  return {outgoing_.data(), whole.dtype, whole.rows, Mine(axis).size(), WidestShare(axis)};
}

absl::Status TensorParallel::Gather(const Tensor& whole, SplitAxis axis) {
  if (group_.size() == 1) return absl::OkStatus();
  const Tensor all{incoming_.data(), whole.dtype, whole.rows * group_.size(), WidestShare(axis)};
  RETURN_IF_ERROR(group_.AllGather(Part(whole, axis).bytes(), all.bytes()));
  backend_.JoinShares({all, axis, group_.size(), whole});
  return absl::OkStatus();
}

Range TensorParallel::MyPiece(int64_t tokens) const {
  const Range piece = Range{group_.rank(), group_.rank() + 1} * PieceSize(tokens);
  return {std::min(piece.begin, tokens), std::min(piece.end, tokens)};
}

Tensor TensorParallel::PaddedPiece(const Tensor& whole) const {
  return whole.Rows(Range{group_.rank(), group_.rank() + 1} * PieceSize(whole.rows));
}

Tensor TensorParallel::OutgoingPiece(const Tensor& whole) const {
  return {outgoing_.data(), whole.dtype, MyPiece(whole.rows).size(), whole.columns};
}

absl::Status TensorParallel::GatherPieces(const Tensor& whole) {
  return group_.AllGather(OutgoingPiece(whole).FirstRows(PieceSize(whole.rows)).bytes(),
                          whole.FirstRows(PaddedTokens(whole.rows)).bytes());
}

absl::Status TensorParallel::GatherTokens(const Tensor& whole) {
  return split_tokens_ ? GatherPieces(whole) : absl::OkStatus();
}

absl::StatusOr<Tensor> TensorParallel::AllTokens(const Tensor& mine, const Tensor& whole) {
  if (!split_tokens_) return mine;
  backend_.Copy(mine.bytes(), OutgoingPiece(whole).data);
  RETURN_IF_ERROR(GatherPieces(whole));
  return whole;
}

Tensor TensorParallel::PiecePart(const Tensor& whole) const {
  if (split_tokens_ || group_.size() == 1) return whole.Rows(MyPiece(whole.rows));
  return OutgoingPiece(whole);
}

absl::Status TensorParallel::JoinPieces(const Tensor& whole) {
  return split_tokens_ || group_.size() == 1 ? absl::OkStatus() : GatherPieces(whole);
}

Tensor TensorParallel::Addend(const Tensor& sum) const {
  return split_tokens_ ? Tensor{incoming_.data(), sum.dtype, sum.rows, sum.columns} : sum;
}

absl::Status TensorParallel::Sum(const Tensor& sum) {
  if (!split_tokens_) return group_.AllReduceSum(sum.bytes(), sum.dtype);
  return group_.ReduceScatterSum(Addend(sum).FirstRows(PaddedTokens(sum.rows)).bytes(),
                                 PaddedPiece(sum).bytes(), sum.dtype);
}

MatrixShare TensorParallel::ProjectionShare(int64_t outputs, SplitAxis inputs) const {
  if (exact_) return {Mine({outputs}), {0, inputs.size()}};
  return {{0, outputs}, Mine(inputs)};
}

absl::StatusOr<Tensor> TensorParallel::ProjectionInput(const Tensor& whole, SplitAxis inputs) {
  if (!exact_) return Part(whole, inputs);
  RETURN_IF_ERROR(Gather(whole, inputs));
  return whole;
}

absl::Status TensorParallel::Project(LinearOp op, SplitAxis inputs) {
  ASSIGN_OR_RETURN(op.input, ProjectionInput(op.input, inputs));
  return Multiply(op);
}

absl::Status TensorParallel::ProjectWhole(LinearOp op, SplitAxis inputs) {
  if (!exact_) op.input = op.input.Columns(Mine(inputs));
  return Multiply(op);
}

absl::Status TensorParallel::Multiply(LinearOp op) {
  if (!exact_ && group_.rank() != 0) op.bias = {};
  const Tensor output = op.output;
  if (!staggering_ && Overlaps(output.rows)) return MultiplyInHalves(op);
  op.output = Products(output);
  backend_.Linear(op);
  if (group_.size() == 1) return absl::OkStatus();
  const Range kept{0, RowsKept(output.rows)};
  if (staggering_) return JoinBeside(output, kept);
  RETURN_IF_ERROR(Join(output, kept));
  PlaceShares(output, kept);
  return absl::OkStatus();
}

// With split tokens, a half has some rows of each rank's piece, which lie apart in the input. So
// each piece takes a product, and their results lie together, as a collective needs.
absl::Status TensorParallel::MultiplyInHalves(const LinearOp& op) {
  const Tensor& output = op.output;
  const int pieces = split_tokens_ ? group_.size() : 1;
  const std::array<Range, 2> halves = Halves(RowsKept(output.rows));
  for (const Range half : halves) {
    for (int piece = 0; piece < pieces; ++piece) {
      const int64_t first = piece * RowsKept(output.rows) + half.begin;
      const Range rows{0, std::min(half.size(), output.rows - first)};
      if (rows.size() <= 0) break;
      LinearOp part = op;
      part.input = op.input.Rows(rows + first);
      part.output = Products(output).Rows(rows + (pieces * half.begin + piece * half.size()));
      backend_.Linear(part);
    }
    RETURN_IF_ERROR(JoinBeside(output, half));
  }
  if (LeavesSums()) return absl::OkStatus();
  AwaitSums();
  for (const Range half : halves) PlaceShares(output, half);
  return absl::OkStatus();
}

// The cut is at a round number, so that the first half's product has no ragged tile.
std::array<Range, 2> TensorParallel::Halves(int64_t rows) const {
  const int64_t cut = RoundUp(rows / 2, CeilDiv(links_.overlap_rows, 4));
  return {Range{0, cut}, Range{cut, rows}};
}

// Where this rank's products go: its columns of the output, or its addend.
Tensor TensorParallel::Products(const Tensor& output) const {
  return exact_ ? Part(output, {output.columns}) : Addend(output);
}

// Where all ranks' columns arrive, if no sum is split.
Tensor TensorParallel::Shares(const Tensor& output, Range kept) const {
  const Tensor all{incoming_.data(), output.dtype, 0, WidestShare({output.columns})};
  return all.Rows(kept * group_.size());
}

absl::Status TensorParallel::Join(const Tensor& output, Range kept) {
  const auto sent = Products(output).Rows(kept * (split_tokens_ ? group_.size() : 1)).bytes();
  if (exact_) {
    const auto received = Shares(output, kept).bytes();
    return split_tokens_ ? group_.AllToAll(sent, received) : group_.AllGather(sent, received);
  }
  if (!split_tokens_) return group_.AllReduceSum(sent, output.dtype);
  return group_.ReduceScatterSum(sent, PaddedPiece(output).Rows(kept).bytes(), output.dtype);
}

absl::Status TensorParallel::JoinBeside(const Tensor& output, Range kept) {
  ASSIGN_OR_RETURN(const Communicator::Ticket ticket,
                   group_.Beside([&] { return Join(output, kept); }));
  pending_.push_back({output.Rows(kept).data, ticket});
  return absl::OkStatus();
}

void TensorParallel::PlaceShares(const Tensor& output, Range kept) {
  if (!exact_) return;
  const Tensor mine = split_tokens_ ? PaddedPiece(output) : output;
  backend_.JoinShares({Shares(output, kept), {output.columns}, group_.size(), mine.Rows(kept)});
}

void TensorParallel::AwaitSums() {
  if (!pending_.empty()) group_.Rejoin(pending_.back().ticket);
  pending_.clear();
}

absl::Status TensorParallel::Stagger(const Tensor& sums,
                                     absl::FunctionRef<absl::Status(Range)> work) {
  for (const Range half : Halves(sums.rows)) {
    // Any projection into `sums` that is still pending was cut at the same row.
    const auto mine = std::ranges::find(pending_, sums.Rows(half).data, &Pending::rows);
    if (mine != pending_.end()) {
      group_.Rejoin(mine->ticket);
      pending_.erase(pending_.begin(), mine + 1);
    }
    staggering_ = true;
    const absl::Status status = work(half);
    staggering_ = false;
    RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

}  // namespace chorus
