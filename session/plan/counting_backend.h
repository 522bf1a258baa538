// A back end with no device. It counts the bytes that a model allocates, and the time that its
// operations would take at the roofline.
#pragma once

#include "session/plan/hardware.h"

namespace chorus::plan {

// Its buffers have sizes but no memory. That is safe, as host code never reads device buffers.
class CountingBackend final : public Backend {
 public:
  // `hardware` outlives it.
  explicit CountingBackend(const Hardware& hardware)
      : hardware_(hardware), taken_(hardware.footprint.opening_bytes) {}

  int64_t taken_bytes() const { return taken_; }
  int64_t matrix_bytes() const { return matrices_; }
  // The roofline time of all operations so far, each bound by arithmetic or by memory bandwidth.
  double seconds() const { return seconds_; }

  std::string Describe() const override { return hardware_.name; }
  BackendDefaults defaults() const override { return hardware_.footprint.defaults; }
  DType activation_dtype() const override { return hardware_.footprint.activation_dtype; }
  int64_t FreeBytes() const override;

  absl::StatusOr<Buffer> Allocate(size_t bytes) override;
  absl::StatusOr<Buffer> AllocateOnHost(size_t bytes) override;
  absl::StatusOr<Matrix> AllocateMatrix(const MatrixShape& shape) override;
  void WriteMatrixRows(const Tensor&, int64_t, Matrix&) override {}
  void WriteQuantizedRows(const QuantizedRows&, int64_t, Matrix&) override {}
  bool QuantizesInputs(const WeightFormat& format) const override {
    return hardware_.footprint.quantizes_inputs && hardware_.footprint.quantizes_inputs(format);
  }
  size_t KvCacheBytes(const KvCacheView& layer, int64_t slots) const override {
    return hardware_.footprint.kv_cache_bytes(layer, slots);
  }
  absl::Status Reserve(const WorkLimits& limits) override;
  absl::StatusOr<std::unique_ptr<Communicator>> Connect(Communicator& hosts) override {
    return hosts.Split(0);
  }

  void Upload(std::span<const std::byte>, std::byte*) override {}
  void Download(std::span<const std::byte>, std::byte*) override {}
  void Copy(std::span<const std::byte> from, std::byte*) override { Charge(2.0 * from.size()); }
  void Zero(std::span<std::byte> bytes) override { Charge(1.0 * bytes.size()); }
  Fence RecordFence() override { return 0; }
  absl::Status Wait(Fence) override { return absl::OkStatus(); }
  // A step fetches only expert routes, so this makes up routes that are uniform over the experts.
  absl::Status Fetch(std::span<const std::byte> device, std::byte* host) override;
  // `plan` must outlive the result.
  Batch BeginStep(const StepPlan& plan, const SeatState& seats) override;

  void Embed(const Batch& batch, const EmbedOp& op) override;
  void Linear(const LinearOp& op) override;
  void HeadLinear(const HeadLinearOp& op) override;
  void CopyHeads(const CopyHeadsOp& op) override;
  void AddNorm(const AddNormOp& op) override;
  void GatedNorm(const GatedNormOp& op) override;
  void Rescale(const RescaleOp& op) override;
  void RopeTable(const Batch& batch, const RopeTableOp& op) override;
  void Attention(const Batch& batch, const AttentionOp& op) override;
  void Recur(const Batch& batch, const RecurrenceOp& op) override;
  void Rotate(const RotateOp& op) override;
  void StoreEntries(const Batch& batch, const StoreEntriesOp& op) override;
  void Compress(const Batch& batch, const CompressOp& op) override;
  void ChooseEntries(const Batch& batch, const ChooseEntriesOp& op) override;
  void SparseAttention(const Batch& batch, const SparseAttentionOp& op) override;
  void ReadStreams(const ReadStreamsOp& op) override;
  void WriteStreams(const WriteStreamsOp& op) override;
  void ChooseRoutes(const RouteOp& op) override;
  void SortRoutes(const SortRoutesOp& op) override;
  void ExpertLinear(const ExpertLinearOp& op) override;
  void CombineExperts(const CombineExpertsOp& op) override;
  void SumRows(const SumRowsOp& op) override;
  void JoinShares(const JoinSharesOp& op) override;
  void GatherRows(const Tensor& from, std::span<const LogitsRequest> requests,
                  const Tensor& to) override;
  void Sample(const Batch& batch, const SampleOp& op) override;

 private:
  void Charge(double bytes, double flops = 0);
  double FlopsForRow(const Matrix& weight) const;  // as many as take as long in 16 bits

  const Hardware& hardware_;
  int64_t taken_;
  int64_t matrices_ = 0;
  double seconds_ = 0;
  int64_t experts_ = 1;  // how many experts the latest routes spread over
  std::byte address_{};  // the dummy address of every buffer, since null marks an absent one
  WorkLimits limits_;
  Buffer reserved_;
};

}  // namespace chorus::plan
