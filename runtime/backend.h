// A device: its memory, one stream of work, and the operations that models are made of.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/ops.h"

namespace chorus {

// The largest work that a job will ask for, so that no step has to allocate.
struct WorkLimits {
  int64_t tokens = 0;
  int64_t linear_inputs = 0;  // columns of the widest matrix
  int64_t head_dim = 0;
  int64_t vocab_size = 0;
};

// The engine's settings where the user gave none.
struct BackendDefaults {
  int max_batch_size;
  int max_batch_tokens;
  int block_size;
  int plans_in_flight;
};

// Calls are queued in order and may return before they have run. Host memory that one is given must
// stay valid until a later fence has been waited for, and errors surface there.
class Backend {
 public:
  using Fence = uint64_t;

  virtual ~Backend() = default;

  virtual std::string Describe() const = 0;
  virtual BackendDefaults defaults() const = 0;
  virtual DType activation_dtype() const = 0;
  // How many bytes this rank may still take.
  virtual int64_t FreeBytes() const = 0;

  // Setup. Memory starts with no particular content.
  virtual absl::StatusOr<Buffer> Allocate(size_t bytes) = 0;
  virtual absl::StatusOr<Matrix> AllocateMatrix(const MatrixShape& shape) = 0;
  // `rows` is in host memory and in the matrix's dtype. Done with it on return.
  virtual void WriteMatrixRows(const Tensor& rows, int64_t first_row, Matrix& matrix) = 0;
  virtual size_t KvCacheBytes(const KvCacheView& layer, int64_t slots) const = 0;
  virtual absl::Status Reserve(const WorkLimits& limits) = 0;

  // The stream.
  virtual void Upload(std::span<const std::byte> host, std::byte* device) = 0;
  virtual void Download(std::span<const std::byte> device, std::byte* host) = 0;
  virtual Fence RecordFence() = 0;
  virtual absl::Status Wait(Fence fence) = 0;

  // Applies `updates`, which are in host memory; replaces each kLastSampled; fills `cached_ids`.
  virtual void BeginStep(const Batch& batch, std::span<const BlockUpdate> updates) = 0;
  virtual void Embed(const Batch& batch, const EmbedOp& op) = 0;
  virtual void Linear(const LinearOp& op) = 0;
  virtual void AddNorm(const AddNormOp& op) = 0;
  virtual void RopeTable(const Batch& batch, const RopeTableOp& op) = 0;
  virtual void Attention(const Batch& batch, const AttentionOp& op) = 0;
  virtual void Copy(const Tensor& from, const Tensor& to) = 0;
  // to[i] = from[requests[i].token_index]
  virtual void GatherRows(const Tensor& from, std::span<const LogitsRequest> requests,
                          const Tensor& to) = 0;
  virtual void Sample(const Batch& batch, const SampleOp& op) = 0;

  absl::StatusOr<OwnedTensor> AllocateTensor(int64_t rows, int64_t columns, DType dtype);
  absl::StatusOr<OwnedTensor> AllocateActivations(int64_t rows, int64_t columns) {
    return AllocateTensor(rows, columns, activation_dtype());
  }
  // A [1, values] tensor of `dtype`, ready on return.
  absl::StatusOr<OwnedTensor> UploadVector(std::span<const float> values, DType dtype);
};

}  // namespace chorus
