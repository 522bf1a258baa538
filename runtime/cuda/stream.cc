#include "runtime/cuda/stream.h"

#include <chrono>
#include <thread>

#include "util/status.h"

namespace chorus::cuda {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""us;

// A kernel's fault shows only when the host waits.
constexpr std::string_view kWaiting = "run its queued work";

}  // namespace

Stream::Stream(double timeout_seconds)
    : usual_patience_{timeout_seconds,
                      absl::StrCat("waited ", timeout_seconds,
                                   " s for another rank's GPU, which is the limit of "
                                   "--distributed-timeout-minutes")} {
  cudaStream_t stream = nullptr;
  Run("create a stream", [&] { return cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking); });
  stream_.reset(stream);
  for (auto& owner : events_) {
    cudaEvent_t event = nullptr;
    Run("create an event",
        [&] { return cudaEventCreateWithFlags(&event, cudaEventDisableTiming); });
    owner.reset(event);
  }
}

void Stream::Check(const absl::Status& status) {
  if (status_.ok() && !status.ok()) status_ = absl::AbortedError(status.message());
}

Backend::Fence Stream::Record() {
  ++recorded_;
  Run("record an event", [&] { return cudaEventRecord(EventOf(recorded_), handle()); });
  return recorded_;
}

absl::Status Stream::Wait(Backend::Fence fence) {
  if (status_.ok() && fence > reached_) {
    Check(peers_.empty() ? StatusOf(cudaEventSynchronize(EventOf(fence)), kWaiting)
                         : PollUntil(EventOf(fence)));
    reached_ = fence;
  }
  if (!status_.ok()) AbandonPeers();
  return status_;
}

bool Stream::Query(Backend::Fence fence) {
  if (!status_.ok() || fence <= reached_) return true;
  const cudaError_t state = cudaEventQuery(EventOf(fence));
  if (state == cudaErrorNotReady) return false;
  Check(StatusOf(state, kWaiting));
  return true;
}

absl::Status Stream::Restart() {
  Check(absl::CancelledError("could not end the GPUs' connections"));  // if that should hang
  AbandonPeers();
  status_ = absl::OkStatus();
  return Wait(Record());
}

void Stream::AbandonPeers() {
  if (peers_.empty()) return;
  Peers* last = peers_.back();
  peers_.pop_back();
  last->Abandon([this] { AbandonPeers(); });
}

absl::Status Stream::Poll() {
  if (!status_.ok()) return status_;
  const cudaError_t state = cudaStreamQuery(handle());
  if (state != cudaErrorNotReady) Check(StatusOf(state, kWaiting));
  for (Peers* peers : peers_) Check(peers->Poll());
  return status_;
}

absl::Status Stream::PollUntil(cudaEvent_t event) {
  const Patience& patience = special_patience_ ? *special_patience_ : usual_patience_;
  const auto begin = std::chrono::steady_clock::now();
  for (;;) {
    const cudaError_t state = cudaEventQuery(event);
    if (state != cudaErrorNotReady) return StatusOf(state, kWaiting);
    for (Peers* peers : peers_) RETURN_IF_ERROR(peers->Poll());
    const auto waited = std::chrono::steady_clock::now() - begin;
    if (waited > std::chrono::duration<double>(patience.seconds)) {
      return absl::AbortedError(patience.error);
    }
    if (waited > 200ms) {
      std::this_thread::sleep_for(200us);
    } else {
      std::this_thread::yield();
    }
  }
}

StagingRing::~StagingRing() { Drain(); }

void StagingRing::Drain() {
  for (const Slot& slot : slots_) stream_.Wait(slot.copied).IgnoreError();
}

absl::Status StagingRing::Allocate(int buffers, size_t bytes) {
  Drain();
  slots_.clear();
  for (int i = 0; i < buffers; ++i) {
    ASSIGN_OR_RETURN(Buffer memory, AllocatePinned(bytes));
    slots_.push_back({std::move(memory)});
  }
  return absl::OkStatus();
}

std::span<std::byte> StagingRing::Acquire() {
  const Slot& slot = slots_[next_ % slots_.size()];
  stream_.Wait(slot.copied).IgnoreError();  // the stream keeps it
  return slot.memory.as<std::byte>();
}

}  // namespace chorus::cuda
