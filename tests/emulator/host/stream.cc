#include "tests/emulator/host/stream.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/emulator/host/call.h"
#include "tests/emulator/host/capture.h"
#include "tests/emulator/memory.h"

namespace chorus::emulator {
namespace {

using StreamHandles = Handles<cudaStream_t, std::shared_ptr<Stream>>;
using Clock = std::chrono::steady_clock;

// After this long, the peer may itself be waiting for work in another of our streams, which
// hardware would have run by now.
constexpr auto kPatience = std::chrono::milliseconds(500);

// With the default streams, and the destroyed ones that may still have work.
std::vector<std::shared_ptr<Stream>>& AllStreams() {
  static auto* const streams = new std::vector<std::shared_ptr<Stream>>;
  return *streams;
}

std::shared_ptr<Stream> NewStream(Stream::Kind kind) {
  auto stream = std::make_shared<Stream>();
  stream->device = CurrentDevice();
  stream->kind = kind;
  AllStreams().push_back(stream);
  return stream;
}

bool Run(const Work& work, int device) {
  if (!work.run) return true;
  const int callers_device = std::exchange(CurrentDevice(), device);
  const bool done = work.run();
  ++work_count;
  CurrentDevice() = callers_device;
  if (done && !work.name.empty()) CheckRedZones(work.name);
  return done;
}

// Returns the operation that waits for a peer, or null if the mark was reached.
const Operation* Advance(const Mark& mark) {
  Stream& stream = *mark.stream;
  while (stream.finished < mark.count) {
    Operation& operation = stream.queue.front();
    for (const Mark& earlier : operation.after) {
      if (const Operation* stalled = Advance(earlier)) return stalled;
    }
    if (!Run(operation.work, stream.device)) {
      if (!operation.stalled_since) operation.stalled_since = Clock::now();
      return &operation;
    }
    stream.queue.pop_front();
    ++stream.finished;
  }
  return nullptr;
}

}  // namespace

cudaStream_t CreateStream(Stream::Kind kind) { return StreamHandles::Add(NewStream(kind)); }

void DestroyStream(cudaStream_t handle) {
  FindStream(handle)->destroyed = true;
  StreamHandles::Remove(handle);
  std::erase_if(AllStreams(),
                [](const auto& stream) { return stream->destroyed && stream->queue.empty(); });
}

Stream* FindStream(cudaStream_t handle) {
  if (handle == cudaStreamPerThread) Fault("cudaStreamPerThread is not emulated");
  if (handle != nullptr && handle != cudaStreamLegacy) {
    const std::shared_ptr<Stream>* stream = StreamHandles::Find(handle);
    return stream == nullptr ? nullptr : stream->get();
  }
  for (const auto& stream : AllStreams()) {
    if (stream->kind == Stream::Kind::kDefault && stream->device == CurrentDevice()) {
      return stream.get();
    }
  }
  return NewStream(Stream::Kind::kDefault).get();
}

Mark Push(Stream& stream, Work work, std::vector<Mark> after) {
  if (stream.kind != Stream::Kind::kNonBlocking) {
    const Stream::Kind awaited =
        stream.kind == Stream::Kind::kDefault ? Stream::Kind::kBlocking : Stream::Kind::kDefault;
    for (const auto& other : AllStreams()) {
      if (other->kind == awaited && other->device == stream.device && !other->queue.empty()) {
        after.push_back(other->End());
      }
    }
  }
  static uint64_t uses = 0;
  stream.last_use = ++uses;
  stream.queue.push_back({std::move(work), std::move(after)});
  return stream.End();
}

cudaError_t Submit(Stream& stream, Work work, std::string_view trace) {
  RETURN_IF_CUDA_ERROR(CheckUsable(stream));
  if (stream.capture) {
    Trace(absl::StrCat("captured ", trace));
    AddNode(stream, std::move(work));
  } else {
    Trace(trace);
    Push(stream, std::move(work));
  }
  return cudaSuccess;
}

bool Poll(const Mark& mark) {
  if (!mark.stream || mark.stream->finished >= mark.count) return true;
  const DeviceAccess access;
  const Operation* stalled = Advance(mark);
  if (stalled == nullptr) return true;
  if (Clock::now() - *stalled->stalled_since > kPatience) {
    for (const auto& stream : std::vector(AllStreams())) Advance(stream->End());
  }
  return false;
}

void Wait(const Mark& mark) {
  while (!Poll(mark)) Pause();
}

void WaitForDevice(int device) {
  std::vector<Mark> ends;
  for (const auto& stream : AllStreams()) {
    if (stream->device == device) ends.push_back(stream->End());
  }
  // The newest work goes first, so that a consumer that forgot to wait overtakes its producer.
  std::ranges::sort(ends, std::greater(), [](const Mark& end) { return end.stream->last_use; });
  for (const Mark& end : ends) Wait(end);
}

}  // namespace chorus::emulator
