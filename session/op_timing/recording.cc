#include "session/op_timing/recording.h"

#include <cmath>

#include "models/checkpoint/no_weights.h"
#include "runtime/cuda/sizes.h"
#include "session/plan/counting_backend.h"
#include "session/plan/counting_group.h"
#include "session/session.h"
#include "util/status.h"

namespace chorus::bench {
namespace {

// Hardware with unlimited memory. With one speed set to 1 and the other to infinity, the seconds
// that a CountingBackend reports equal its flops or its bytes.
plan::Hardware HardwareLike(const Device& like, double flops, double bytes) {
  const Backend& device = *like.backend;
  return {
      .memory_bytes = INT64_MAX / 2,
      .footprint = {
          .defaults = device.defaults(),
          .activation_dtype = device.activation_dtype(),
          .matrix_bytes = [](const MatrixShape&) { return 0; },
          .kv_cache_bytes = [&device](const KvCacheView& layer,
                                      int64_t slots) { return device.KvCacheBytes(layer, slots); },
          .reserved_bytes = [](const WorkLimits&) { return 0; },
          .quantizes_inputs =
              [&device](const WeightFormat& format) { return device.QuantizesInputs(format); },
          .expanded_tokens = like.gpu ? cuda::FootprintOf(*like.gpu).expanded_tokens : nullptr},
      .speeds = plan::Speeds{flops, bytes, INFINITY, INFINITY}};
}

class Recorder final : public Backend {
 public:
  Recorder(const Device& device, const StepShape& step, Recording& recording)
      : step_(step),
        recording_(recording),
        only_flops_(HardwareLike(device, 1, INFINITY)),
        only_bytes_(HardwareLike(device, INFINITY, 1)) {}

  const plan::Hardware& hardware() const { return only_bytes_; }

  std::string Describe() const override { return "recorder"; }
  BackendDefaults defaults() const override { return bytes_.defaults(); }
  DType activation_dtype() const override { return bytes_.activation_dtype(); }
  int64_t FreeBytes() const override { return bytes_.FreeBytes(); }
  absl::StatusOr<Buffer> Allocate(size_t size) override { return bytes_.Allocate(size); }
  absl::StatusOr<Buffer> AllocateOnHost(size_t size) override { return Allocate(size); }
  absl::StatusOr<Matrix> AllocateMatrix(const MatrixShape& shape) override { return Matrix{shape}; }
  bool QuantizesInputs(const WeightFormat& format) const override {
    return bytes_.QuantizesInputs(format);
  }
  size_t KvCacheBytes(const KvCacheView& layer, int64_t slots) const override {
    return bytes_.KvCacheBytes(layer, slots);
  }
  absl::Status Reserve(const WorkLimits& limits) override {
    recording_.limits = limits;
    return bytes_.Reserve(limits);
  }
  absl::StatusOr<std::unique_ptr<Communicator>> Connect(Communicator& hosts) override {
    return bytes_.Connect(hosts);
  }
  Batch BeginStep(const StepPlan& plan, const SeatState& seats) override {
    return batch_ = bytes_.BeginStep(plan, seats);
  }

  // Memory transfers are not recorded as ops.
  void WriteMatrixRows(const Tensor&, int64_t, Matrix&) override {}
  void WriteQuantizedRows(const QuantizedRows&, int64_t, Matrix&) override {}
  void Zero(std::span<std::byte>) override {}
  void Copy(std::span<const std::byte>, std::byte*) override {}
  void Upload(std::span<const std::byte>, std::byte*) override {}
  void Download(std::span<const std::byte>, std::byte*) override {}
  absl::Status Wait(Fence) override { return absl::OkStatus(); }
  Fence RecordFence() override { return 0; }

  void Embed(const Batch&, const EmbedOp& op) override { Note(op, &EmbedOp::table); }
  void Linear(const LinearOp& op) override { Note(op, &LinearOp::weight); }
  void HeadLinear(const HeadLinearOp& op) override { Note(op, &HeadLinearOp::weight); }
  void ExpertLinear(const ExpertLinearOp& op) override { Note(op, &ExpertLinearOp::weight); }
  void CopyHeads(const CopyHeadsOp& op) override { Note(op); }
  void AddNorm(const AddNormOp& op) override { Note(op); }
  void GatedNorm(const GatedNormOp& op) override { Note(op); }
  void Rescale(const RescaleOp& op) override { Note(op); }
  void RopeTable(const Batch&, const RopeTableOp& op) override { Note(op); }
  void Attention(const Batch&, const AttentionOp& op) override {
    AttentionOp kept = op;
    for (const Matrix** matrix : {&kept.expansion.key_up, &kept.expansion.value_up}) {
      if (*matrix != nullptr) *matrix = Keep(**matrix);
    }
    Note(kept);
  }
  void Recur(const Batch&, const RecurrenceOp& op) override { Note(op); }
  void Rotate(const RotateOp& op) override { Note(op); }
  void StoreEntries(const Batch&, const StoreEntriesOp& op) override { Note(op); }
  void Compress(const Batch&, const CompressOp& op) override { Note(op); }
  void ChooseEntries(const Batch&, const ChooseEntriesOp& op) override { Note(op); }
  void SparseAttention(const Batch&, const SparseAttentionOp& op) override { Note(op); }
  void ReadStreams(const ReadStreamsOp& op) override { Note(op); }
  void WriteStreams(const WriteStreamsOp& op) override { Note(op); }
  void ChooseRoutes(const RouteOp& op) override { Note(op); }
  void SortRoutes(const SortRoutesOp& op) override { Note(op); }
  void CombineExperts(const CombineExpertsOp& op) override { Note(op); }
  void SumRows(const SumRowsOp&) override {}  // only between the ranks of an expert group
  void JoinShares(const JoinSharesOp& op) override { Note(op); }
  void Sample(const Batch&, const SampleOp& op) override { Note(op); }
  void GatherRows(const Tensor& from, std::span<const LogitsRequest>, const Tensor& to) override {
    Note(GatherRowsOp{from, to});
  }

 private:
  // The recording outlives the model, and so gets its own copy of the matrix's sizes.
  const Matrix* Keep(const MatrixShape& shape) {
    return recording_.matrices.emplace_back(std::make_unique<Matrix>(Matrix{shape})).get();
  }

  template <typename Op>
  void Note(Op op, const Matrix* Op::* matrix) {
    op.*matrix = Keep(*(op.*matrix));
    Note(op);
  }

  void Note(const AnyOp& op) {
    const auto count = [&](plan::CountingBackend& counter) {
      const double before = counter.seconds();
      Queue(op, batch_, counter);
      return std::round(counter.seconds() - before);
    };
    RecordedOp noted{.op = op,
                     .shape = ShapeOf(op, step_, recording_.all_experts),
                     .flops = count(flops_),
                     .bytes = count(bytes_)};
    const auto earlier = std::ranges::find_if(recording_.ops, [&](const RecordedOp& other) {
      return other.op.index() == op.index() && other.shape == noted.shape;
    });
    if (earlier == recording_.ops.end()) {
      recording_.ops.push_back(std::move(noted));
    } else {
      ++earlier->calls;
    }
  }

  StepShape step_;
  Recording& recording_;
  plan::Hardware only_flops_;
  plan::Hardware only_bytes_;
  plan::CountingBackend flops_{only_flops_};
  plan::CountingBackend bytes_{only_bytes_};
  Batch batch_;
};

}  // namespace

absl::StatusOr<Recording> RecordStep(const RankOfModel& model, const StepShape& step,
                                     const StepPlan& plan, const Device& device) {
  const ExpertsConfig* experts = model.config.Find<ExpertsConfig>();
  Recording recording{.all_experts = experts != nullptr ? experts->count : 0};
  auto backend = std::make_unique<Recorder>(device, step, recording);
  Recorder& recorder = *backend;
  const auto setup = std::make_shared<SessionSetup>();
  setup->mesh = model.mesh;
  setup->rank = model.rank;
  setup->device = {.backend = std::move(backend), .deterministic = device.deterministic};
  plan::AddCountingGroups(recorder.hardware(), /*backend=*/nullptr, *setup);
  setup->config.decoder = model.config;
  setup->sizes.decoder = model.options;
  ASSIGN_OR_RETURN(const std::unique_ptr<Session> session,
                   Session::LoadWeights(setup, NoWeights()));
  Model& decoder = session->model();
  ASSIGN_OR_RETURN(const OwnedTensor states,
                   recorder.AllocateTensor(step.rows, decoder.StateFloats(), DType::kF32));

  const Batch batch = recorder.BeginStep(plan, {});
  const std::vector<KvCacheView> caches = decoder.CacheSpecs();
  RETURN_IF_ERROR(decoder.Forward({batch, caches, states}));
  if (setup->pipeline.devices->rank() + 1 < model.options.stages) return recording;
  const int64_t slices = CeilDiv(step.rows, decoder.logits_rows());
  for (int64_t slice = 0; slice < slices; ++slice) {
    ASSIGN_OR_RETURN(const Tensor logits, decoder.Logits(batch, Share(step.rows, slice, slices)));
    recorder.Sample(batch, {.logits = logits});
  }
  return recording;
}

}  // namespace chorus::bench
