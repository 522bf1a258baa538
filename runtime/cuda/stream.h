// A back end's one CUDA stream: its fences, its first error, and waits that other ranks can't hang.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "runtime/backend.h"
#include "runtime/cuda/handles.h"

namespace chorus::cuda {

// Puts work in a stream that ends only when other ranks do their part.
class Peers {
 public:
  virtual ~Peers() = default;
  // An error if that work will never end.
  virtual absl::Status Poll() = 0;
  // Ends that work unfinished. Until then even freeing memory, which waits for the GPU, would hang.
  // `abandon_others` must be called from within, as one group's work may be queued behind
  // another's.
  virtual void Abandon(absl::FunctionRef<void()> abandon_others) = 0;
};

class Stream {
 public:
  // Check status() afterwards.
  explicit Stream(double timeout_seconds);

  cudaStream_t handle() const { return stream_.get(); }

  // The first error. It is kAborted, as the other ranks have gone on.
  const absl::Status& status() const { return status_; }
  void Check(const absl::Status& status);

  // Calls `queue`, which returns a cudaError_t, unless an error came before.
  template <typename Queue>
  void Run(std::string_view action, Queue queue) {
    ++calls_;
    if (status_.ok()) Check(StatusOf(queue(), action));
  }
  uint64_t calls() const { return calls_; }  // of Run

  Backend::Fence Record();
  absl::Status Wait(Backend::Fence fence);
  // Whether Wait would return at once, perhaps with an error.
  bool Query(Backend::Fence fence);
  absl::Status Poll();
  Backend::Fence next_fence() const { return recorded_ + 1; }
  // Whether the host has waited for `fence` or a later one, with no error.
  bool HasReached(Backend::Fence fence) const { return status_.ok() && fence <= reached_; }

  void Watch(Peers& peers) { peers_.push_back(&peers); }
  void Forget(Peers& peers) { std::erase(peers_, &peers); }
  // As Backend::LimitWaits and Backend::Disconnect.
  void LimitWaits(const std::optional<Patience>& patience) { special_patience_ = patience; }
  absl::Status Restart();

 private:
  cudaEvent_t EventOf(Backend::Fence fence) const { return events_[fence % events_.size()].get(); }
  absl::Status PollUntil(cudaEvent_t event);
  void AbandonPeers();

  Patience usual_patience_;
  std::optional<Patience> special_patience_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  // A ring. An old fence shares its event with a newer one, and so waits a little longer.
  std::array<Owned<cudaEvent_t, cudaEventDestroy>, 64> events_;
  uint64_t calls_ = 0;
  Backend::Fence recorded_ = 0;
  Backend::Fence reached_ = 0;
  std::vector<Peers*> peers_;
  absl::Status status_;
};

// Pinned buffers that take turns to carry data to the device.
class StagingRing {
 public:
  explicit StagingRing(Stream& stream) : stream_(stream) {}
  ~StagingRing();

  absl::Status Allocate(int buffers, size_t bytes);

  // The next buffer, once its last copy is done.
  std::span<std::byte> Acquire();
  // Call it after queueing the copies from that buffer.
  void Release() { slots_[next_++ % slots_.size()].copied = stream_.Record(); }

 private:
  struct Slot {
    Buffer memory;
    Backend::Fence copied = 0;
  };

  void Drain();

  Stream& stream_;
  std::vector<Slot> slots_;
  size_t next_ = 0;
};

}  // namespace chorus::cuda
