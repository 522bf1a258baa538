#include "runtime/cuda/cuda_backend.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/cuda/event_clock.h"
#include "runtime/cuda/graph_cache.h"
#include "runtime/cuda/graph_sizes.h"
#include "runtime/cuda/kernel_library.h"
#include "runtime/cuda/kernels/chunked_scan_sizes.h"
#include "runtime/cuda/linear.h"
#include "runtime/cuda/nccl_communicator.h"
#include "runtime/cuda/sizes.h"
#include "runtime/cuda/staged_communicator.h"
#include "runtime/cuda/step_inputs.h"
#include "runtime/cuda/uploader.h"
#include "util/status.h"

namespace chorus::cuda {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

static_assert(kMatrixAlignment == kRowAlignment);

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(CudaOptions options)
      : options_(std::move(options)),
        memory_(options_.share.ranks),
        stream_(options_.timeout_seconds),
        launcher_{stream_,
                  {.stream = stream_.handle(),
                   .multiprocessors = gpu().multiprocessors,
                   .early_launch = !options_.portable && Kernels().CanLaunchEarly(),
                   .deterministic = options_.deterministic}},
        watchdog_(options_.timeout_seconds, options_.on_stuck) {}

  absl::Status Start() {
    if (!stream_.status().ok()) return absl::InternalError(stream_.status().message());
    RETURN_IF_ERROR(uploader_.Allocate());
    std::unique_ptr<Blas> blas;
    if (options_.takes_candidates()) {
      ASSIGN_OR_RETURN(blas, StartBlas());
    }
    has_fp8_blas_ = HasFp8Products(options_) && blas != nullptr && Blas::CheckFp8().ok();
    has_fp8_ = has_fp8_blas_ || (HasFp8Products(options_) && options_.dtype == DType::kBF16);
    linear_.emplace(launcher_, std::move(blas), selection_);
    selection_.choices = ChoicesWithoutTrials();
    return absl::OkStatus();
  }

  std::string Describe() const override {
    const int ranks = options_.share.ranks;
    return absl::StrFormat("cuda (GPU %d: %s, sm_%d, %.3g GiB%s)", gpu().index, gpu().name,
                           gpu().capability, 1.0 * gpu().memory_bytes / kGiB,
                           ranks > 1 ? absl::StrCat(", shared by ", ranks, " ranks") : "");
  }

  BackendDefaults defaults() const override {
    return DefaultsFor(gpu().memory_bytes / options_.share.ranks);
  }

  DType activation_dtype() const override { return options_.dtype; }
  int64_t FreeBytes() const override { return memory_.FreeBytes(); }

  absl::StatusOr<Buffer> Allocate(size_t bytes) override { return memory_.Allocate(bytes); }
  absl::StatusOr<Buffer> AllocateOnHost(size_t bytes) override { return AllocatePinned(bytes); }

  absl::StatusOr<Matrix> AllocateMatrix(const MatrixShape& shape) override {
    Matrix matrix{shape};
    ASSIGN_OR_RETURN(matrix.memory, Allocate(MatrixBytes(shape)));
    // Products fetch scales and zeros in whole words, which may reach into a plane's padding.
    if (shape.format.is_quantized())
      Zero(matrix.memory.as<std::byte>().subspan(QuantizedPlanes(shape).group_scales));
    return matrix;
  }

  void WriteMatrixRows(const Tensor& rows, int64_t first_row, Matrix& matrix) override {
    uploader_.UploadRows(rows, ViewOf(matrix).Rows(Range{0, rows.rows} + first_row));
  }

  void WriteQuantizedRows(const QuantizedRows& rows, int64_t first_row, Matrix& matrix) override {
    const QuantizedRows part = CodesOf(matrix).Part(first_row / matrix.rows);
    CopyPlanes(rows, part.Rows(Range{0, rows.rows} + first_row % matrix.rows),
               [&](std::span<const std::byte> plane, std::byte* to) { Upload(plane, to); });
  }

  bool QuantizesInputs(const WeightFormat& format) const override {
    return has_fp8_ && FitsFp8Products(format);
  }

  void RandomizeMatrixRows(const RandomField& field, Range rows, Matrix& matrix) override {
    const Tensor target = ViewOf(matrix).Rows(rows);
    if (target.stride > target.columns) Zero(target.bytes());  // products read the padding too
    FillRandom(field, target);
  }

  size_t KvCacheBytes(const KvCacheView& layer, int64_t slots) const override {
    return KvBytes(layer, slots);
  }

  absl::Status Reserve(const WorkLimits& limits) override {
    if (limits.head_dim > kMaxHeadDim) {
      return Unsupported("head_dim is ", limits.head_dim, ", above the limit of ", kMaxHeadDim);
    }
    if (limits.vocab_size > kMaxVocabSize) {
      return Unsupported("vocab_size is ", limits.vocab_size, ", above the limit of ",
                         kMaxVocabSize);
    }
    RETURN_IF_ERROR(Finish());
    graphs_.Clear();
    limits_ = limits;
    const ScratchSizes sizes(limits, options_, linear_->has_blas());
    RETURN_IF_ERROR(linear_->Reserve(memory_, sizes.linear, has_fp8_ ? sizes.fp8_inputs : 0));
    shared_scratch_ = {};
    ASSIGN_OR_RETURN(shared_scratch_, Allocate(sizes.shared));
    selection_ = {ChoicesWithoutTrials(), options_.on_candidate, shared_scratch_.as<std::byte>()};
    RETURN_IF_ERROR(TakeChoices());
    attention_.emplace(launcher_, *linear_, limits, selection_, options_.deterministic);
    RETURN_IF_ERROR(attention_->Allocate(memory_, sizes));
    inputs_.emplace(launcher_, limits, *attention_);
    RETURN_IF_ERROR(inputs_->Allocate(memory_, sizes.step_inputs));
    for (Buffer* scratch : {&penalized_logits_, &sampler_integers_}) {
      *scratch = {};
      ASSIGN_OR_RETURN(*scratch, Allocate(sizes.sampler));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Connect(Communicator& hosts) override {
    if (hosts.size() > 1) {
      ASSIGN_OR_RETURN(std::vector<GpuId> ids, AllGatherValue(hosts, gpu().id));
      std::ranges::sort(ids);
      absl::Status usable = std::ranges::adjacent_find(ids) != ids.end()
                                ? absl::UnavailableError("ranks share a GPU, which NCCL refuses")
                                : AgreeOnStatus(hosts, Annotate(CheckNccl(), "cannot load NCCL"));
      if (usable.ok()) return ConnectWithNccl({stream_, graphs_, watchdog_, memory_}, hosts);
      if (absl::IsAborted(usable)) return usable;
      Notice(
          absl::StrCat(usable.message(), "; data goes through host memory, which is much slower"));
    }
    ASSIGN_OR_RETURN(auto own_hosts, hosts.Split(0));
    return MakeStagedCommunicator(*this, std::move(own_hosts));
  }

  absl::StatusOr<Buffer> AllocateRegistered(size_t bytes, Communicator& group) override {
    auto* nccl = dynamic_cast<NcclGroup*>(&group);
    if (nccl == nullptr || group.size() == 1) return Allocate(bytes);
    if (nccl->registration().ok()) return nccl->AllocateRegistered(bytes);
    if (!std::exchange(noticed_no_registration_, true)) {
      Notice(absl::StrCat("cannot register buffers with NCCL (", nccl->registration().message(),
                          "), so collectives use plain ones"));
    }
    return Allocate(bytes);
  }

  absl::StatusOr<Buffer> AllocateWindow(size_t bytes, Communicator& group) override {
    auto* nccl = dynamic_cast<NcclGroup*>(&group);
    if (nccl == nullptr) return Unsupported("the group does not go through NCCL");
    return nccl->AllocateWindow(bytes);
  }

  void LimitWaits(const std::optional<Patience>& patience) override {
    stream_.LimitWaits(patience);
  }

  absl::Status Disconnect() override {
    RETURN_IF_ERROR(stream_.Restart());
    watchdog_.Relax();
    return absl::OkStatus();
  }

  std::unique_ptr<DeviceClock> MakeClock() override { return MakeEventClock(stream_); }

  void Upload(std::span<const std::byte> host, std::byte* device) override {
    uploader_.Upload(host, device);
  }

  void Download(std::span<const std::byte> device, std::byte* host) override {
    if (device.empty()) return;
    stream_.Run("copy to the host", [&] {
      return cudaMemcpyAsync(host, device.data(), device.size(), cudaMemcpyDeviceToHost,
                             stream_.handle());
    });
  }

  void Copy(std::span<const std::byte> from, std::byte* to) override {
    if (from.empty()) return;
    stream_.Run("copy on the GPU", [&] {
      return cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyDeviceToDevice,
                             stream_.handle());
    });
  }

  void Zero(std::span<std::byte> bytes) override {
    if (bytes.empty()) return;
    stream_.Run("clear memory",
                [&] { return cudaMemsetAsync(bytes.data(), 0, bytes.size(), stream_.handle()); });
  }

  void FillRandom(const RandomField& field, const Tensor& tensor) override {
    launcher_("make random values", Kernels().FillRandom, field, tensor);
  }

  Fence RecordFence() override {
    const Fence fence = stream_.Record();
    queueing_step_.reset();
    return fence;
  }

  absl::Status Wait(Fence fence) override {
    ++waits_;
    return stream_.Wait(fence);
  }

  bool HasReached(Fence fence) override { return stream_.Query(fence); }
  absl::Status Poll() override { return stream_.Poll(); }

  Batch BeginStep(const StepPlan& plan, const SeatState& seats) override {
    queueing_step_.emplace(watchdog_);
    return inputs_->Send(plan, seats);
  }

  std::optional<StepSize> ReplaySize(const CohortStep& step) const override {
    return options_.graphs ? GraphSizeOf(step, limits_.tokens) : std::nullopt;
  }

  absl::Status Replay(absl::FunctionRef<absl::Status()> queue) override {
    if (!options_.graphs || steps_wait_) return queue();
    const int64_t earlier_waits = waits_;
    absl::Status status = graphs_.Run(inputs_->graph_kind(), queue);
    steps_wait_ = waits_ != earlier_waits;
    return status;
  }

  void Embed(const Batch& batch, const EmbedOp& op) override {
    launcher_("launch an embedding", Kernels().Embed, batch, op);
  }

  void Linear(const LinearOp& op) override { linear_->Run(op); }
  void HeadLinear(const HeadLinearOp& op) override { linear_->Run(op); }
  void ExpertLinear(const ExpertLinearOp& op) override { linear_->Run(op); }

  void ChooseRoutes(const RouteOp& op) override {
    launcher_("launch a router", Kernels().ChooseRoutes, op);
  }

  void SortRoutes(const SortRoutesOp& op) override {
    launcher_("launch a sort", Kernels().SortRoutes, op);
  }

  void CombineExperts(const CombineExpertsOp& op) override {
    launcher_("launch a sum of experts", Kernels().CombineExperts, op);
  }

  void SumRows(const SumRowsOp& op) override {
    launcher_("launch a sum of rows", Kernels().SumRows, op);
  }

  void AddNorm(const AddNormOp& op) override {
    launcher_("launch a norm", Kernels().AddNorm, op,
              linear_->fp8_inputs().Offer(op.output, op.next_format));
  }

  void RopeTable(const Batch& batch, const RopeTableOp& op) override {
    launcher_("launch rope", Kernels().RopeTable, batch, op);
  }

  void Attention(const Batch& batch, const AttentionOp& op) override {
    ExpectReserved(op.heads <= limits_.heads && op.cache.head_dim <= limits_.head_dim);
    attention_->Run(batch.For(op.cache), op);
  }

  void CopyHeads(const CopyHeadsOp& op) override {
    launcher_("launch a copy", Kernels().CopyHeads, op);
  }

  void GatedNorm(const GatedNormOp& op) override {
    launcher_("launch a norm", Kernels().GatedNorm, op);
  }

  void Rescale(const RescaleOp& op) override {
    launcher_("launch a rescaling", Kernels().Rescale, op);
  }

  void Recur(const Batch& batch, const RecurrenceOp& op) override {
    const RunList& runs = inputs_->runs();
    if (runs.starts == nullptr ||
        selection_.choices.For(ShapeOf(op), op.input.rows) == Kernel::kPortable) {
      return launcher_("launch a recurrence", Kernels().Recur, batch, op, runs);
    }
    ExpectReserved(ChunkedScanScratchBytes(op.shape, op.input.rows) <= shared_scratch_.size());
    launcher_("launch a chunked scan", Kernels().ChunkedRecur, batch, op, runs,
              shared_scratch_.data());
    selection_.NoteUse(Kernel::kChunkedScan);
  }

  void Rotate(const RotateOp& op) override { launcher_("launch rope", Kernels().Rotate, op); }

  void StoreEntries(const Batch& batch, const StoreEntriesOp& op) override {
    launcher_("launch a cache write", Kernels().StoreEntries, batch, op);
  }

  void Compress(const Batch& batch, const CompressOp& op) override {
    launcher_("launch a compressor", Kernels().Compress, batch, op);
  }

  void ChooseEntries(const Batch& batch, const ChooseEntriesOp& op) override {
    launcher_("launch an indexer", Kernels().ChooseEntries, batch, op, options_.plain_attention);
  }

  void SparseAttention(const Batch& batch, const SparseAttentionOp& op) override {
    launcher_("launch sparse attention", Kernels().SparseAttention, batch, op,
              options_.plain_attention);
  }

  void ReadStreams(const ReadStreamsOp& op) override {
    launcher_("launch a hyper-connection", Kernels().ReadStreams, op);
  }

  void WriteStreams(const WriteStreamsOp& op) override {
    launcher_("launch a hyper-connection", Kernels().WriteStreams, op);
  }

  void JoinShares(const JoinSharesOp& op) override {
    launcher_("launch a copy", Kernels().JoinShares, op);
  }

  void GatherRows(const Tensor& from, std::span<const LogitsRequest> requests,
                  const Tensor& to) override {
    launcher_("launch a copy", Kernels().GatherRows, from, requests, to);
  }

  void Sample(const Batch& batch, const SampleOp& op) override {
    ExpectReserved(op.logits.rows * op.logits.columns <= limits_.logits_rows * limits_.vocab_size);
    const SamplerScratch scratch{penalized_logits_.as<float>().data(),
                                 sampler_integers_.as<int32_t>().data()};
    launcher_("launch the sampler", Kernels().Sample, batch, op, scratch);
  }

 private:
  const Gpu& gpu() const { return options_.share.gpu; }

  void ExpectReserved(bool fits) {
    if (!fits)
      stream_.Check(absl::InternalError("an operation is larger than its reserved memory"));
  }

  void Notice(std::string_view text) const {
    if (options_.on_notice) options_.on_notice(text);
  }

  KernelChoices ChoicesWithoutTrials() const {
    KernelChoices choices;
    choices.trusts_blas = linear_->has_blas();
    choices.trusts_fp8_blas = has_fp8_blas_;
    choices.takes_warp_groups =
        options_.deterministic && !options_.portable && Runs(KernelSource::kOursForHopper);
    return choices;
  }

  bool Runs(KernelSource source) const {
    if (source == KernelSource::kCublasLt) return linear_->has_blas();
    if (source == KernelSource::kCublasLtFp8) return has_fp8_blas_;
    return CheckSource(source, gpu()).ok();
  }

  absl::Status TakeChoices() {
    if (options_.choices == nullptr) return absl::OkStatus();
    KernelChoices& taken = selection_.choices;
    taken.insists = options_.choices->insists;
    if (!options_.takes_candidates()) return absl::OkStatus();
    taken.trusts_blas &= options_.choices->trusts_blas;
    taken.trusts_fp8_blas &= options_.choices->trusts_fp8_blas;
    bool needs_vendor = false;
    for (const auto& [shape, by_size] : options_.choices->entries()) {
      for (const auto [size, kernel] : by_size) {
        const KernelSource source = CandidateOf(kernel).source;
        const bool runs = Runs(source);
        taken.Set(shape, size, runs ? kernel : Kernel::kPortable);
        needs_vendor = needs_vendor || (runs && source == KernelSource::kVendorLibrary);
      }
    }
    if (!needs_vendor) return absl::OkStatus();
    return StatusOf(Vendor().UseGpu(gpu().index), "start the vendor kernels' library");
  }

  // Null if the library is missing.
  absl::StatusOr<std::unique_ptr<Blas>> StartBlas() {
    ASSIGN_OR_RETURN(Buffer workspace, Allocate(BlasWorkspaceBytes(gpu().capability)));
    absl::StatusOr<std::unique_ptr<Blas>> blas = Blas::Create(std::move(workspace));
    if (!absl::IsUnavailable(blas.status())) return blas;
    Notice(absl::StrCat("cannot load cuBLASLt (", blas.status().message(),
                        "), so matrix products are slower; add its folder to LD_LIBRARY_PATH"));
    return nullptr;
  }

  CudaOptions options_;
  DeviceMemory memory_;
  Stream stream_;
  Launcher launcher_;
  Watchdog watchdog_;
  Uploader uploader_{stream_};
  Selection selection_;
  std::optional<LinearRunner> linear_;
  bool has_fp8_blas_ = false;
  bool has_fp8_ = false;  // by any kernel

  WorkLimits limits_;
  Buffer shared_scratch_;
  std::optional<AttentionRunner> attention_;
  std::optional<StepInputs> inputs_;
  Buffer penalized_logits_;
  Buffer sampler_integers_;
  GraphCache graphs_{stream_};
  int64_t waits_ = 0;
  bool steps_wait_ = false;  // for collectives through the host, which no graph can hold
  bool noticed_no_registration_ = false;
  std::optional<Watchdog::Guard> queueing_step_;
};

}  // namespace
}  // namespace chorus::cuda

namespace chorus {

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const CudaOptions& options) {
  const int index = options.share.gpu.index;
  RETURN_IF_ERROR(cuda::StatusOf(cudaSetDevice(index), absl::StrCat("open GPU ", index)));
  RETURN_IF_ERROR(cuda::LoadKernels());
  RETURN_IF_ERROR(cuda::StatusOf(cuda::Kernels().UseGpu(index), "start the kernels' library"));
  auto backend = std::make_unique<cuda::CudaBackend>(options);
  RETURN_IF_ERROR(backend->Start());
  return backend;
}

}  // namespace chorus
