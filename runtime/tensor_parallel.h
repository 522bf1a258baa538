// Joins the partial results of a tensor-parallel group, exactly or in Megatron's cheaper way.
#pragma once

#include <array>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "parallel/communicator.h"
#include "parallel/range.h"
#include "runtime/backend.h"

namespace chorus {

// The part of a weight matrix that one rank holds.
struct MatrixShare {
  Range rows;
  Range columns;
};

// The faster ways between a tensor group's GPUs that a job has found to work.
struct TensorLinks {
  std::span<std::byte> window;  // from Backend::AllocateWindow, of TensorParallel::WindowBytes
  // A projection goes in halves, and one's collective runs beside the other's product, if each
  // product still has about this many rows. 0 for never.
  int64_t overlap_rows = 0;
};

// The halves of a full step are still bound by arithmetic, or nearly so.
inline int64_t OverlapRows(const BackendDefaults& gpu) { return gpu.full_step_tokens / 2; }

class TensorParallel {
 public:
  // If `exact`, no sum is ever split between ranks, so results don't depend on the group's size.
  // With `split_tokens`, Megatron's sequence parallelism, each rank keeps only some tokens' sums.
  TensorParallel(Backend& backend, Communicator& group, bool exact, bool split_tokens,
                 TensorLinks links = {})
      : backend_(backend),
        group_(group),
        exact_(exact),
        split_tokens_(split_tokens && group.size() > 1),
        links_(links) {}

  // A window holds two tensors from AllocateSums, each with a step's tokens.
  static size_t WindowBytes(int64_t tokens, int64_t columns, DType dtype, int ranks);

  int ranks() const { return group_.size(); }
  Range Mine(SplitAxis axis) const { return axis.ShareOf(group_.rank(), group_.size()); }

  // Makes room for joins of up to `rows` rows along `axis`.
  absl::Status Reserve(int64_t rows, SplitAxis axis, DType dtype);
  // Activations that Sum and Project will fill, in the window if there is one. All ranks ask for
  // the same ones in the same order.
  absl::StatusOr<OwnedTensor> AllocateSums(int64_t rows, int64_t columns);
  // Undoes both. The window stays registered, and is handed out again from its start.
  void FreeMemory();
  bool has_window() const { return !links_.window.empty(); }

  // Only a step that is not replayed overlaps its collectives.
  void BeginStep(bool replayed) { replayed_ = replayed; }

  // Where to put this rank's columns of `whole` before calling Gather with the same arguments.
  Tensor Part(const Tensor& whole, SplitAxis axis) const;
  absl::Status Gather(const Tensor& whole, SplitAxis axis);

  // A step's tokens in equal pieces, one for each rank. The last pieces may be short or empty.
  int64_t PieceSize(int64_t tokens) const { return CeilDiv(tokens, group_.size()); }
  Range MyPiece(int64_t tokens) const;
  // Tensors that hold a step's tokens need this many rows, as collectives move equal pieces.
  int64_t PaddedTokens(int64_t tokens) const { return RoundUp(tokens, group_.size()); }
  // The tokens for which this rank gets sums: all, or its piece if they are split.
  Range MyTokens(int64_t tokens) const {
    return split_tokens_ ? MyPiece(tokens) : Range{0, tokens};
  }

  // Where to put the rows MyTokens of `whole`, which has no padding, before calling GatherTokens.
  Tensor TokenPart(const Tensor& whole) const {
    return split_tokens_ ? OutgoingPiece(whole) : whole;
  }
  absl::Status GatherTokens(const Tensor& whole);
  // All rows, given the rows MyTokens: those themselves, or else `whole`, filled in.
  absl::StatusOr<Tensor> AllTokens(const Tensor& mine, const Tensor& whole);
  // Where to put the rows MyPiece of `whole` before calling JoinPieces, which fills MyTokens.
  Tensor PiecePart(const Tensor& whole) const;
  absl::Status JoinPieces(const Tensor& whole);

  // Where to put this rank's addend before calling Sum, which fills the rows MyTokens of `sum`.
  // That has no padding. Exact if all addends but one are zero.
  Tensor Addend(const Tensor& sum) const;
  absl::Status Sum(const Tensor& sum);

  // A projection whose inputs were computed in shares: Megatron's row-parallel layer.
  MatrixShare ProjectionShare(int64_t outputs, SplitAxis inputs) const;
  // `op.input` is the whole input, of which this rank has filled Part(op.input, inputs). The weight
  // and bias follow ProjectionShare. The rows MyTokens of `op.output` get all their columns, which
  // later work may touch only after AwaitSums.
  absl::Status Project(LinearOp op, SplitAxis inputs);
  // Likewise, where every rank already has all of `op.input`.
  absl::Status ProjectWhole(LinearOp op, SplitAxis inputs);
  // The first half of Project: the inputs of this rank's ProjectionShare.
  absl::StatusOr<Tensor> ProjectionInput(const Tensor& whole, SplitAxis inputs);
  // Also before a call on any other group. The host does not wait.
  void AwaitSums();

  // In the place of AwaitSums, for work that takes each token by itself, from its row of `sums` to
  // a projection into the same row. `work` gets one half of the rows while the other is being
  // summed, so it hides the last projection's second all-reduce, and its own first.
  bool Staggers(int64_t tokens) const { return LeavesSums() && Overlaps(tokens); }
  absl::Status Stagger(const Tensor& sums, absl::FunctionRef<absl::Status(Range)> work);

 private:
  // Rows whose collective runs beside the stream.
  struct Pending {
    const std::byte* rows;
    Communicator::Ticket ticket;
  };

  int64_t WidestShare(SplitAxis axis) const {
    return CeilDiv(axis.units, group_.size()) * axis.unit_size;
  }

  // This rank's rows of `whole`, with the padding that makes all ranks' equally many.
  Tensor PaddedPiece(const Tensor& whole) const;
  Tensor OutgoingPiece(const Tensor& whole) const;
  absl::Status GatherPieces(const Tensor& whole);

  // How many rows of a projection's output each rank gets, with the padding.
  int64_t RowsKept(int64_t tokens) const { return split_tokens_ ? PieceSize(tokens) : tokens; }
  bool Overlaps(int64_t tokens) const {
    return !replayed_ && links_.overlap_rows > 0 && RowsKept(tokens) >= 2 * links_.overlap_rows;
  }
  // Whether a collective leaves its results in place, so that no work has to follow it.
  bool LeavesSums() const { return !exact_ && !split_tokens_; }
  std::array<Range, 2> Halves(int64_t rows) const;

  absl::Status Multiply(LinearOp op);
  absl::Status MultiplyInHalves(const LinearOp& op);
  // In these, `kept` is a range of the RowsKept of `output`.
  Tensor Products(const Tensor& output) const;
  Tensor Shares(const Tensor& output, Range kept) const;
  absl::Status Join(const Tensor& output, Range kept);
  absl::Status JoinBeside(const Tensor& output, Range kept);
  void PlaceShares(const Tensor& output, Range kept);

  Backend& backend_;
  Communicator& group_;
  bool exact_;
  bool split_tokens_;
  TensorLinks links_;
  size_t window_used_ = 0;
  bool replayed_ = false;
  bool staggering_ = false;
  std::vector<Pending> pending_;  // oldest first
  Buffer outgoing_;               // [rows, widest share]
  Buffer incoming_;               // [ranks, rows, widest share]
};

}  // namespace chorus
