#include "runtime/cuda/cuda_backend.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/cuda/event_clock.h"
#include "runtime/cuda/graph_cache.h"
#include "runtime/cuda/kernel_library.h"
#include "runtime/cuda/linear.h"
#include "runtime/cuda/nccl_communicator.h"
#include "runtime/cuda/sizes.h"
#include "runtime/cuda/staged_communicator.h"
#include "runtime/cuda/step_inputs.h"
#include "runtime/cuda/uploader.h"
#include "runtime/util/status.h"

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
        queue_{stream_.handle(), gpu().multiprocessors},
        watchdog_(options_.timeout_seconds, options_.on_stuck) {}

  absl::Status Start() {
    if (!stream_.status().ok()) return absl::InternalError(stream_.status().message());
    RETURN_IF_ERROR(uploader_.Allocate());
    std::unique_ptr<Blas> blas;
    if (!options_.deterministic) {
      ASSIGN_OR_RETURN(blas, StartBlas());
    }
    linear_.emplace(stream_, queue_, std::move(blas));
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
    return matrix;
  }

  void WriteMatrixRows(const Tensor& rows, int64_t first_row, Matrix& matrix) override {
    uploader_.UploadRows(rows, ViewOf(matrix).Rows(Range{0, rows.rows} + first_row));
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
    scan_scratch_ = {};
    const ScratchSizes sizes(limits, options_, linear_->has_blas());
    RETURN_IF_ERROR(linear_->Reserve(memory_, sizes.linear));
    inputs_.emplace(stream_, queue_, limits, options_.deterministic);
    RETURN_IF_ERROR(inputs_->Allocate(memory_, sizes));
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
    stream_.Run("make random values", [&] { return Kernels().FillRandom(queue_, field, tensor); });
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
    step_tokens_ = std::ssize(plan.tokens);
    return inputs_->Send(plan, seats);
  }

  std::optional<int64_t> DecodeBucket(int64_t tokens) const override {
    if (!options_.graphs) return std::nullopt;
    return std::min(GraphBucket(tokens), limits_.tokens);
  }

  absl::Status ReplayDecode(absl::FunctionRef<absl::Status()> queue) override {
    if (!options_.graphs || steps_wait_) return queue();
    const int64_t earlier_waits = waits_;
    absl::Status status = graphs_.Run({step_tokens_, inputs_->shares_spans()}, queue);
    steps_wait_ = waits_ != earlier_waits;
    return status;
  }

  void Embed(const Batch& batch, const EmbedOp& op) override {
    stream_.Run("launch an embedding", [&] { return Kernels().Embed(queue_, batch, op); });
  }

  void Linear(const LinearOp& op) override { linear_->Run(op); }
  void HeadLinear(const HeadLinearOp& op) override { linear_->Run(op); }
  void ExpertLinear(const ExpertLinearOp& op) override { linear_->Run(op); }

  void ChooseRoutes(const RouteOp& op) override {
    stream_.Run("launch a router", [&] { return Kernels().ChooseRoutes(queue_, op); });
  }

  void SortRoutes(const SortRoutesOp& op) override {
    stream_.Run("launch a sort", [&] { return Kernels().SortRoutes(queue_, op); });
  }

  void CombineExperts(const CombineExpertsOp& op) override {
    stream_.Run("launch a sum of experts", [&] { return Kernels().CombineExperts(queue_, op); });
  }

  void SumRows(const SumRowsOp& op) override {
    stream_.Run("launch a sum of rows", [&] { return Kernels().SumRows(queue_, op); });
  }

  void AddNorm(const AddNormOp& op) override {
    stream_.Run("launch a norm", [&] { return Kernels().AddNorm(queue_, op); });
  }

  void RopeTable(const Batch& batch, const RopeTableOp& op) override {
    stream_.Run("launch rope", [&] { return Kernels().RopeTable(queue_, batch, op); });
  }

  void Attention(const Batch& batch, const AttentionOp& op) override {
    ExpectReserved(op.heads <= limits_.heads && op.cache.head_dim <= limits_.head_dim);
    stream_.Run("launch a cache write",
                [&] { return Kernels().PrepareAttention(queue_, batch, op); });
    stream_.Run("launch attention", [&] {
      return !options_.plain_attention && FitsFlashAttention(op.cache)
                 ? Kernels().FlashAttention(queue_, batch, op, inputs_->attention_work())
                 : Kernels().PlainAttention(queue_, batch, op);
    });
  }

  void CopyHeads(const CopyHeadsOp& op) override {
    stream_.Run("launch a copy", [&] { return Kernels().CopyHeads(queue_, op); });
  }

  void GatedNorm(const GatedNormOp& op) override {
    stream_.Run("launch a norm", [&] { return Kernels().GatedNorm(queue_, op); });
  }

  void Recur(const Batch& batch, const RecurrenceOp& op) override {
    if (options_.chunked_scan && FitsChunkedScan(op.shape, op.input.dtype)) {
      const size_t bytes = ChunkedScanScratchBytes(op.shape, limits_.tokens);
      if (bytes > 0 && scan_scratch_.data() == nullptr) {
        absl::StatusOr<Buffer> scratch = Allocate(bytes);
        if (!scratch.ok()) return stream_.Check(scratch.status());
        scan_scratch_ = *std::move(scratch);
      }
      stream_.Run("launch a recurrence", [&] {
        return Kernels().ChunkedRecur(queue_, batch, op, inputs_->runs(), scan_scratch_.data());
      });
      return;
    }
    stream_.Run("launch a recurrence",
                [&] { return Kernels().Recur(queue_, batch, op, inputs_->runs()); });
  }

  void JoinShares(const JoinSharesOp& op) override {
    stream_.Run("launch a copy", [&] { return Kernels().JoinShares(queue_, op); });
  }

  void GatherRows(const Tensor& from, std::span<const LogitsRequest> requests,
                  const Tensor& to) override {
    stream_.Run("launch a copy", [&] { return Kernels().GatherRows(queue_, from, requests, to); });
  }

  void Sample(const Batch& batch, const SampleOp& op) override {
    ExpectReserved(op.logits.rows * op.logits.columns <= limits_.logits_rows * limits_.vocab_size);
    const SamplerScratch scratch{penalized_logits_.as<float>().data(),
                                 sampler_integers_.as<int32_t>().data()};
    stream_.Run("launch the sampler", [&] { return Kernels().Sample(queue_, batch, op, scratch); });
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
  Queue queue_;
  Watchdog watchdog_;
  Uploader uploader_{stream_};
  std::optional<LinearRunner> linear_;

  WorkLimits limits_;
  std::optional<StepInputs> inputs_;
  Buffer penalized_logits_;
  Buffer sampler_integers_;
  Buffer scan_scratch_;
  GraphCache graphs_{stream_};
  int64_t step_tokens_ = 0;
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
