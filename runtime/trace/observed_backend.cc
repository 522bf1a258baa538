#include "runtime/trace/observed_backend.h"

#include <algorithm>
#include <utility>

#include "runtime/hyper_ops.h"
#include "runtime/sparse_ops.h"
#include "runtime/trace/observed_group.h"

namespace chorus::trace {
namespace {

Span SpanOfStep(const StepPlan& plan, const SeatState& seats) {
  int64_t padding = 0;
  int64_t sequences = 0;
  int32_t last_seat = seats.padding_seat;
  for (const PlannedToken& token : plan.tokens) {
    if (token.seat == seats.padding_seat) {
      ++padding;
    } else if (std::exchange(last_seat, token.seat) != token.seat) {
      ++sequences;
    }
  }
  const int64_t logits = std::ranges::count_if(
      plan.logits, [](const LogitsRequest& request) { return !request.is_padding; });
  return {.kind = SpanKind::kStep,
          .name = "Step",
          .details = {{{"tokens", std::ssize(plan.tokens) - padding},
                       {"sequences", sequences},
                       {"logits", logits},
                       {"padding", padding}}}};
}

class ObservedBackend final : public Backend {
 public:
  ObservedBackend(std::unique_ptr<Backend> backend, const Observers& observers)
      : backend_(std::move(backend)), observers_(observers) {}

  std::string Describe() const override { return backend_->Describe(); }
  BackendDefaults defaults() const override { return backend_->defaults(); }
  DType activation_dtype() const override { return backend_->activation_dtype(); }
  int64_t FreeBytes() const override { return backend_->FreeBytes(); }

  absl::StatusOr<Buffer> Allocate(size_t bytes) override { return backend_->Allocate(bytes); }
  absl::StatusOr<Buffer> AllocateOnHost(size_t bytes) override {
    return backend_->AllocateOnHost(bytes);
  }
  absl::StatusOr<Matrix> AllocateMatrix(const MatrixShape& shape) override {
    return backend_->AllocateMatrix(shape);
  }
  void WriteMatrixRows(const Tensor& rows, int64_t first_row, Matrix& matrix) override {
    backend_->WriteMatrixRows(rows, first_row, matrix);
  }
  void WriteQuantizedRows(const QuantizedRows& rows, int64_t first_row, Matrix& matrix) override {
    backend_->WriteQuantizedRows(rows, first_row, matrix);
  }
  bool QuantizesInputs(const WeightFormat& format) const override {
    return backend_->QuantizesInputs(format);
  }
  void RandomizeMatrixRows(const RandomField& field, Range rows, Matrix& matrix) override {
    backend_->RandomizeMatrixRows(field, rows, matrix);
  }
  size_t KvCacheBytes(const KvCacheView& layer, int64_t slots) const override {
    return backend_->KvCacheBytes(layer, slots);
  }
  absl::Status Reserve(const WorkLimits& limits) override { return backend_->Reserve(limits); }
  absl::StatusOr<std::unique_ptr<Communicator>> Connect(Communicator& hosts) override {
    return backend_->Connect(Unobserved(hosts));
  }
  absl::StatusOr<Buffer> AllocateRegistered(size_t bytes, Communicator& group) override {
    return backend_->AllocateRegistered(bytes, Unobserved(group));
  }
  absl::StatusOr<Buffer> AllocateWindow(size_t bytes, Communicator& group) override {
    return backend_->AllocateWindow(bytes, Unobserved(group));
  }
  void LimitWaits(const std::optional<Patience>& patience) override {
    backend_->LimitWaits(patience);
  }
  absl::Status Disconnect() override { return backend_->Disconnect(); }
  std::unique_ptr<DeviceClock> MakeClock() override { return backend_->MakeClock(); }

  void Upload(std::span<const std::byte> host, std::byte* device) override {
    const Scope scope = Op("Upload", {"bytes", std::ssize(host)});
    backend_->Upload(host, device);
  }
  void Download(std::span<const std::byte> device, std::byte* host) override {
    const Scope scope = Op("Download", {"bytes", std::ssize(device)});
    backend_->Download(device, host);
  }
  void Copy(std::span<const std::byte> from, std::byte* to) override {
    const Scope scope = Op("Copy", {"bytes", std::ssize(from)});
    backend_->Copy(from, to);
  }
  void Zero(std::span<std::byte> bytes) override {
    const Scope scope = Op("Zero", {"bytes", std::ssize(bytes)});
    backend_->Zero(bytes);
  }
  void FillRandom(const RandomField& field, const Tensor& tensor) override {
    const Scope scope = Op("FillRandom", tensor);
    backend_->FillRandom(field, tensor);
  }

  Fence RecordFence() override {
    EndStep();
    return backend_->RecordFence();
  }
  absl::Status Wait(Fence fence) override {
    const Scope scope(observers_, {.kind = SpanKind::kWait, .on_stream = false, .name = "Wait"});
    return backend_->Wait(fence);
  }
  bool HasReached(Fence fence) override { return backend_->HasReached(fence); }
  absl::Status Fetch(std::span<const std::byte> device, std::byte* host) override {
    const Scope scope(observers_, {.kind = SpanKind::kWait, .on_stream = false, .name = "Wait"});
    return backend_->Fetch(device, host);
  }
  absl::Status Poll() override { return backend_->Poll(); }

  Batch BeginStep(const StepPlan& plan, const SeatState& seats) override {
    EndStep();
    in_step_ = true;
    step_tokens_ = std::ssize(plan.tokens);
    observers_.Begin(SpanOfStep(plan, seats));
    const Scope scope = Op("BeginStep", {"rows", step_tokens_});
    return backend_->BeginStep(plan, seats);
  }
  std::optional<StepSize> ReplaySize(const CohortStep& step) const override {
    return backend_->ReplaySize(step);
  }
  absl::Status Replay(absl::FunctionRef<absl::Status()> queue) override {
    const Scope scope = Op("Graph", {"rows", step_tokens_});
    return backend_->Replay(queue);
  }

  void Embed(const Batch& batch, const EmbedOp& op) override {
    const Scope scope = Op("Embed", op.output);
    backend_->Embed(batch, op);
  }
  void Linear(const LinearOp& op) override {
    const Scope scope = Product("Linear", op.output, *op.weight);
    backend_->Linear(op);
  }
  void HeadLinear(const HeadLinearOp& op) override {
    const Scope scope = Product("HeadLinear", op.output, *op.weight);
    backend_->HeadLinear(op);
  }
  void CopyHeads(const CopyHeadsOp& op) override {
    const Scope scope = Op("CopyHeads", {"rows", op.to.rows}, {"heads", op.heads});
    backend_->CopyHeads(op);
  }
  void AddNorm(const AddNormOp& op) override {
    const Scope scope = Op("AddNorm", op.residual);
    backend_->AddNorm(op);
  }
  void GatedNorm(const GatedNormOp& op) override {
    const Scope scope = Op("GatedNorm", op.output);
    backend_->GatedNorm(op);
  }
  void Rescale(const RescaleOp& op) override {
    const Scope scope = Op("Rescale", op.values);
    backend_->Rescale(op);
  }
  void RopeTable(const Batch& batch, const RopeTableOp& op) override {
    const Scope scope = Op("RopeTable", op.output);
    backend_->RopeTable(batch, op);
  }
  void Attention(const Batch& batch, const AttentionOp& op) override {
    const Scope scope = Op("Attention", {"rows", op.output.rows}, {"heads", op.heads});
    backend_->Attention(batch, op);
  }
  void Recur(const Batch& batch, const RecurrenceOp& op) override {
    const Scope scope = Op("Recur", {"rows", op.output.rows}, {"heads", op.shape.heads});
    backend_->Recur(batch, op);
  }
  void Rotate(const RotateOp& op) override {
    const Scope scope = Op("Rotate", {"rows", op.values.rows}, {"heads", op.heads});
    backend_->Rotate(op);
  }
  void StoreEntries(const Batch& batch, const StoreEntriesOp& op) override {
    const Scope scope = Op("StoreEntries", op.rows);
    backend_->StoreEntries(batch, op);
  }
  void Compress(const Batch& batch, const CompressOp& op) override {
    const Scope scope = Op("Compress", op.output);
    backend_->Compress(batch, op);
  }
  void ChooseEntries(const Batch& batch, const ChooseEntriesOp& op) override {
    const Scope scope = Op("ChooseEntries", {"rows", op.queries.rows}, {"heads", op.heads()});
    backend_->ChooseEntries(batch, op);
  }
  void SparseAttention(const Batch& batch, const SparseAttentionOp& op) override {
    const Scope scope = Op("SparseAttention", {"rows", op.output.rows}, {"heads", op.heads});
    backend_->SparseAttention(batch, op);
  }
  void ReadStreams(const ReadStreamsOp& op) override {
    const Scope scope = Op("ReadStreams", op.streams);
    backend_->ReadStreams(op);
  }
  void WriteStreams(const WriteStreamsOp& op) override {
    const Scope scope = Op("WriteStreams", op.streams);
    backend_->WriteStreams(op);
  }
  void ChooseRoutes(const RouteOp& op) override {
    const Scope scope = Op("ChooseRoutes", op.logits);
    backend_->ChooseRoutes(op);
  }
  void SortRoutes(const SortRoutesOp& op) override {
    const Scope scope = Op("SortRoutes", {"rows", std::ssize(op.routes)});
    backend_->SortRoutes(op);
  }
  void ExpertLinear(const ExpertLinearOp& op) override {
    const Scope scope = Product("ExpertLinear", op.output, *op.weight);
    backend_->ExpertLinear(op);
  }
  void CombineExperts(const CombineExpertsOp& op) override {
    const Scope scope = Op("CombineExperts", op.output);
    backend_->CombineExperts(op);
  }
  void SumRows(const SumRowsOp& op) override {
    const Scope scope = Op("SumRows", op.output);
    backend_->SumRows(op);
  }
  void JoinShares(const JoinSharesOp& op) override {
    const Scope scope = Op("JoinShares", op.whole);
    backend_->JoinShares(op);
  }
  void GatherRows(const Tensor& from, std::span<const LogitsRequest> requests,
                  const Tensor& to) override {
    const Scope scope = Op("GatherRows", to);
    backend_->GatherRows(from, requests, to);
  }
  void Sample(const Batch& batch, const SampleOp& op) override {
    const Scope scope = Op("Sample", op.logits);
    backend_->Sample(batch, op);
  }

 private:
  Scope Op(const char* name, Detail size, Detail other = {}) const {
    return {observers_, {.name = name, .details = {size, other}}};
  }
  Scope Op(const char* name, const Tensor& values) const {
    return Op(name, {"rows", values.rows}, {"columns", values.columns});
  }
  Scope Product(const char* name, const Tensor& output, const MatrixShape& weight) const {
    return {observers_,
            {.name = name,
             .details = {{{"rows", output.rows},
                          {"inputs", weight.columns},
                          {"outputs", weight.rows},
                          {"matrices", weight.parts}}}}};
  }

  void EndStep() {
    if (std::exchange(in_step_, false)) observers_.End();
  }

  std::unique_ptr<Backend> backend_;
  const Observers& observers_;
  bool in_step_ = false;
  int64_t step_tokens_ = 0;
};

}  // namespace

std::unique_ptr<Backend> Observe(std::unique_ptr<Backend> backend, const Observers& observers) {
  return std::make_unique<ObservedBackend>(std::move(backend), observers);
}

}  // namespace chorus::trace
