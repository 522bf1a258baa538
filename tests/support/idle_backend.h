// A back end that takes its memory from the CPU's, and runs no operation. Every sample is token 0.
#pragma once

#include <memory>
#include <string>

#include "runtime/cpu/cpu_backend.h"

namespace chorus {

class IdleBackend : public Backend {
 public:
  std::string Describe() const override { return ""; }
  BackendDefaults defaults() const override { return cpu_->defaults(); }
  DType activation_dtype() const override { return cpu_->activation_dtype(); }
  int64_t FreeBytes() const override { return cpu_->FreeBytes(); }
  absl::StatusOr<Buffer> Allocate(size_t bytes) override { return cpu_->Allocate(bytes); }
  absl::StatusOr<Buffer> AllocateOnHost(size_t bytes) override { return Allocate(bytes); }
  absl::StatusOr<Matrix> AllocateMatrix(const MatrixShape& shape) override { return Matrix{shape}; }
  void WriteMatrixRows(const Tensor&, int64_t, Matrix&) override {}
  void WriteQuantizedRows(const QuantizedRows&, int64_t, Matrix&) override {}
  size_t KvCacheBytes(const KvCacheView&, int64_t) const override { return 0; }
  absl::Status Reserve(const WorkLimits&) override { return absl::OkStatus(); }
  absl::StatusOr<std::unique_ptr<Communicator>> Connect(Communicator& hosts) override {
    return hosts.Split(0);
  }
  void Upload(std::span<const std::byte>, std::byte*) override {}
  void Download(std::span<const std::byte>, std::byte*) override {}
  Fence RecordFence() override { return 0; }
  absl::Status Wait(Fence) override { return absl::OkStatus(); }
  Batch BeginStep(const StepPlan& plan, const SeatState& seats) override {
    return {seats, plan.tokens, plan.logits};
  }
  void Embed(const Batch&, const EmbedOp&) override {}
  void Linear(const LinearOp&) override {}
  void AddNorm(const AddNormOp&) override {}
  void RopeTable(const Batch&, const RopeTableOp&) override {}
  void Attention(const Batch&, const AttentionOp&) override {}
  void JoinShares(const JoinSharesOp&) override {}
  void Copy(std::span<const std::byte>, std::byte*) override {}
  void Zero(std::span<std::byte>) override {}
  void HeadLinear(const HeadLinearOp&) override {}
  void CopyHeads(const CopyHeadsOp&) override {}
  void GatedNorm(const GatedNormOp&) override {}
  void Rescale(const RescaleOp&) override {}
  void Recur(const Batch&, const RecurrenceOp&) override {}
  void Rotate(const RotateOp&) override {}
  void StoreEntries(const Batch&, const StoreEntriesOp&) override {}
  void Compress(const Batch&, const CompressOp&) override {}
  void ChooseEntries(const Batch&, const ChooseEntriesOp&) override {}
  void SparseAttention(const Batch&, const SparseAttentionOp&) override {}
  void ReadStreams(const ReadStreamsOp&) override {}
  void WriteStreams(const WriteStreamsOp&) override {}
  void ChooseRoutes(const RouteOp&) override {}
  void SortRoutes(const SortRoutesOp&) override {}
  void ExpertLinear(const ExpertLinearOp&) override {}
  void CombineExperts(const CombineExpertsOp&) override {}
  void SumRows(const SumRowsOp&) override {}
  void GatherRows(const Tensor&, std::span<const LogitsRequest>, const Tensor&) override {}
  void Sample(const Batch&, const SampleOp&) override {}

 private:
  std::unique_ptr<Backend> cpu_ = *MakeCpuBackend({});
};

}  // namespace chorus
