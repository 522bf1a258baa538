// A device: its memory, one stream of work, and the operations that models are made of.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "parallel/communicator.h"
#include "runtime/device_clock.h"
#include "runtime/draft_costs.h"
#include "runtime/expert_ops.h"
#include "runtime/ops.h"
#include "runtime/random_field.h"
#include "runtime/recurrence_op.h"
#include "runtime/sum_rows_op.h"

namespace chorus {

struct QuantizedRows;
// sparse_ops.h and hyper_ops.h, which few files need.
struct RotateOp;
struct StoreEntriesOp;
struct CompressOp;
struct ChooseEntriesOp;
struct SparseAttentionOp;
struct ReadStreamsOp;
struct WriteStreamsOp;

// The largest work that a job will ask for, so that no step has to allocate.
struct WorkLimits {
  int64_t tokens = 0;          // of a step, and its requests and a product's rows too
  int64_t linear_inputs = 0;   // columns of the widest matrix
  int64_t linear_outputs = 0;  // rows of the tallest one that has a gate, an activation or a bias
  int64_t heads = 0;           // query heads
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t vocab_size = 0;
  int64_t logits_rows = 0;     // of one SampleOp
  int64_t routes = 0;          // of one ExpertLinearOp
  int64_t expert_inputs = 0;   // columns of its widest matrix
  int64_t expert_outputs = 0;  // rows of its tallest one
  // Of a head's key and value in a LatentExpansion.
  int64_t expanded_key_dim = 0;
  int64_t expanded_value_dim = 0;
  RecurrentShape recurrence;
  int64_t quantized_values = 0;   // in the largest quantised matrix of a LinearOp
  bool quantized_inputs = false;  // whether the format of any weight allows them
  bool quantized_keys = false;    // whether an 8-bit cache holds keys and values
  bool sparse_attention = false;  // whether there is a SparseAttentionOp or a ChooseEntriesOp
};

struct StepSize {
  int64_t tokens = 0;
  int64_t requests = 0;
};

// The engine's settings where the user gave none.
struct BackendDefaults {
  int max_batch_size;
  int max_batch_tokens;
  int block_size;
  int plans_in_flight;
  int logits_rows;  // logits exist for this many positions at a time
  // The cache takes all that is free and keeps old prefixes in all of it. Otherwise the memory is
  // shared with other programs, and is taken sparingly.
  bool dedicated_memory;
  int full_step_tokens;  // from this many on, a step is bound by arithmetic
  DraftCosts drafts;
};

// How long a device may wait for other ranks, and the error if it has to wait longer.
struct Patience {
  double seconds;
  std::string error;
};

// Calls are queued in order and may return before they have run. Their errors surface in Wait.
// Everything that a back end gives out must be destroyed before it is.
class Backend {
 public:
  using Fence = uint64_t;

  virtual ~Backend() = default;

  virtual std::string Describe() const = 0;
  virtual BackendDefaults defaults() const = 0;
  // Of every tensor that an operation takes, unless it says otherwise.
  virtual DType activation_dtype() const = 0;
  // How many bytes this rank may still take.
  virtual int64_t FreeBytes() const = 0;

  // Setup. Memory starts with no particular content.
  virtual absl::StatusOr<Buffer> Allocate(size_t bytes) = 0;
  // Host memory that Download fills without making the host wait.
  virtual absl::StatusOr<Buffer> AllocateOnHost(size_t bytes) = 0;
  virtual absl::StatusOr<Matrix> AllocateMatrix(const MatrixShape& shape) = 0;
  // `rows` is in host memory and in the matrix's dtype. Done with it on return. `first_row` counts
  // through the parts, and one call stays within a part.
  virtual void WriteMatrixRows(const Tensor& rows, int64_t first_row, Matrix& matrix) = 0;
  // The same for a quantised matrix. `rows` are in its format.
  virtual void WriteQuantizedRows(const QuantizedRows& rows, int64_t first_row, Matrix& matrix) = 0;
  // Whether products with such a weight can take their inputs in 8 bits, if its format allows it.
  virtual bool QuantizesInputs(const WeightFormat& /*format*/) const { return false; }
  // WriteMatrixRows with random values, of which `rows` get the first. By default the host makes
  // them.
  virtual void RandomizeMatrixRows(const RandomField& field, Range rows, Matrix& matrix);
  virtual size_t KvCacheBytes(const KvCacheView& layer, int64_t slots) const = 0;
  // Replaces any earlier limits, and forgets what Replay has recorded.
  virtual absl::Status Reserve(const WorkLimits& limits) = 0;
  // The ranks of `hosts`, as a group that works on this back end's memory. Collective.
  virtual absl::StatusOr<std::unique_ptr<Communicator>> Connect(Communicator& hosts) = 0;
  // Memory that is registered with `group`, which Connect gave out and which outlives it, so that
  // collectives may use NVLink multicast. Plain memory where there is no such thing.
  virtual absl::StatusOr<Buffer> AllocateRegistered(size_t bytes, Communicator& /*group*/) {
    return Allocate(bytes);
  }
  // Memory that all ranks of `group`, which outlives it, map into each other's devices, for a
  // faster all-reduce. Collective, with one size. Unless it is a kAborted, all ranks get the same
  // error: kUnimplemented if the group has no use for such memory.
  virtual absl::StatusOr<Buffer> AllocateWindow(size_t /*bytes*/, Communicator& /*group*/) {
    return absl::UnimplementedError("the back end has no windows");
  }
  // Replaces the job's limit on waits for other ranks' devices. None brings it back.
  virtual void LimitWaits(const std::optional<Patience>& /*patience*/) {}
  // Ends the work of all groups that Connect gave out, which may then only be destroyed, and
  // forgets any error. Fails if the device itself is beyond use.
  virtual absl::Status Disconnect() { return absl::OkStatus(); }
  // Null if calls have run by the time that they return, so that the host's clock will do.
  virtual std::unique_ptr<DeviceClock> MakeClock() { return nullptr; }

  // The stream. Upload is done with `host` on return; Download has filled it once a later fence
  // has been waited for.
  virtual void Upload(std::span<const std::byte> host, std::byte* device) = 0;
  virtual void Download(std::span<const std::byte> device, std::byte* host) = 0;
  virtual void Copy(std::span<const std::byte> from, std::byte* to) = 0;
  virtual void Zero(std::span<std::byte> bytes) = 0;
  virtual void FillRandom(const RandomField& field, const Tensor& tensor);
  virtual Fence RecordFence() = 0;
  virtual absl::Status Wait(Fence fence) = 0;
  // Whether Wait would return at once.
  virtual bool HasReached(Fence /*fence*/) { return true; }
  // A Download that waits, for use within a step that is not replayed.
  virtual absl::Status Fetch(std::span<const std::byte> device, std::byte* host) {
    if (!device.empty()) Download(device, host);
    return Finish();
  }
  // Looks for errors without waiting, for a host that is waiting for something else.
  virtual absl::Status Poll() { return absl::OkStatus(); }

  // Brings `plan` to the device, and is done with it on return: applies its block updates, replaces
  // each kLastSampled and fills `cached_ids`. The result lasts until the next call.
  virtual Batch BeginStep(const StepPlan& plan, const SeatState& seats) = 0;
  // The size to which the plans of such a step are padded, so that few sizes occur. None if they
  // are not to be replayed.
  virtual std::optional<StepSize> ReplaySize(const CohortStep& /*step*/) const {
    return std::nullopt;
  }
  // Queues the operations of the plan that has just begun, which IsDecode or whose cohort's step is
  // kLight. `queue` must make the same calls for every plan of that kind and size, so that they may
  // be replayed without it. Any other plan can be replayed too, if no further one begins before the
  // next Reserve.
  virtual absl::Status Replay(absl::FunctionRef<absl::Status()> queue) { return queue(); }

  virtual void Embed(const Batch& batch, const EmbedOp& op) = 0;
  virtual void Linear(const LinearOp& op) = 0;
  virtual void HeadLinear(const HeadLinearOp& op) = 0;
  virtual void CopyHeads(const CopyHeadsOp& op) = 0;
  virtual void AddNorm(const AddNormOp& op) = 0;
  virtual void GatedNorm(const GatedNormOp& op) = 0;
  virtual void Rescale(const RescaleOp& op) = 0;
  virtual void RopeTable(const Batch& batch, const RopeTableOp& op) = 0;
  virtual void Attention(const Batch& batch, const AttentionOp& op) = 0;
  virtual void Recur(const Batch& batch, const RecurrenceOp& op) = 0;
  virtual void Rotate(const RotateOp& op) = 0;
  virtual void StoreEntries(const Batch& batch, const StoreEntriesOp& op) = 0;
  virtual void Compress(const Batch& batch, const CompressOp& op) = 0;
  virtual void ChooseEntries(const Batch& batch, const ChooseEntriesOp& op) = 0;
  virtual void SparseAttention(const Batch& batch, const SparseAttentionOp& op) = 0;
  virtual void ReadStreams(const ReadStreamsOp& op) = 0;
  virtual void WriteStreams(const WriteStreamsOp& op) = 0;
  virtual void ChooseRoutes(const RouteOp& op) = 0;
  virtual void SortRoutes(const SortRoutesOp& op) = 0;
  virtual void ExpertLinear(const ExpertLinearOp& op) = 0;
  virtual void CombineExperts(const CombineExpertsOp& op) = 0;
  virtual void SumRows(const SumRowsOp& op) = 0;
  virtual void JoinShares(const JoinSharesOp& op) = 0;
  // to[i] = from[requests[i].token_index]
  virtual void GatherRows(const Tensor& from, std::span<const LogitsRequest> requests,
                          const Tensor& to) = 0;
  virtual void Sample(const Batch& batch, const SampleOp& op) = 0;

  absl::Status Finish() { return Wait(RecordFence()); }
  absl::StatusOr<OwnedTensor> AllocateTensor(int64_t rows, int64_t columns, DType dtype);
  absl::StatusOr<OwnedTensor> AllocateActivations(int64_t rows, int64_t columns) {
    return AllocateTensor(rows, columns, activation_dtype());
  }
  // A [1, values] tensor of `dtype`.
  absl::StatusOr<OwnedTensor> UploadVector(std::span<const float> values, DType dtype);
};

}  // namespace chorus
