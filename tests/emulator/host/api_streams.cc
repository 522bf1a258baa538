// The runtime API's streams and events, and the stand-ins' way into a stream.
#include <cuda_runtime_api.h>

#include <chrono>
#include <memory>
#include <utility>
#include <vector>

#include "tests/emulator/host/call.h"
#include "tests/emulator/host/capture.h"
#include "tests/emulator/host/stream.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator {
namespace {

struct Event {
  int device;
  bool timed;
  // Where it was last recorded: at a mark, after some nodes of a capture, or nowhere.
  Mark mark;
  std::shared_ptr<Capture> capture;
  std::vector<int> nodes;
  // Of a timed event: when the stream passed the mark.
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
};

using Events = Handles<cudaEvent_t, Event>;

// A call that waits for a mark, or only polls it.
enum class Patience { kWait, kQuery };

// By value, as another thread may record the event anew during the wait.
cudaError_t Reach(Mark mark, Patience patience) {  // NOLINT(performance-unnecessary-value-param)
  if (patience == Patience::kQuery) return Poll(mark) ? cudaSuccess : cudaErrorNotReady;
  Trace("wait");
  Wait(mark);
  return cudaSuccess;
}

cudaError_t ReachStream(cudaStream_t handle, Patience patience) {
  return ApiCall([&] {
    Stream* stream = FindStream(handle);
    if (stream == nullptr) return cudaErrorInvalidResourceHandle;
    RETURN_IF_CUDA_ERROR(CheckWaitable(*stream));
    const bool is_default = stream->kind == Stream::Kind::kDefault;
    return Reach(is_default ? Push(*stream, {}) : stream->End(), patience);
  });
}

cudaError_t ReachEvent(cudaEvent_t handle, Patience patience) {
  return ApiCall([&] {
    const Event* event = Events::Find(handle);
    if (event == nullptr) return cudaErrorInvalidResourceHandle;
    if (event->capture) return event->capture->Invalidate(cudaErrorCapturedEvent);
    RETURN_IF_CUDA_ERROR(CheckUnsafeCall());
    return Reach(event->mark, patience);
  });
}

}  // namespace

cudaError_t Enqueue(cudaStream_t handle, std::string name, StreamWork work) {
  return ApiCall([&] {
    Stream* stream = FindStream(handle);
    if (stream == nullptr) return cudaErrorInvalidResourceHandle;
    const std::string trace = "library " + name;
    return Submit(*stream, {std::move(work), std::move(name)}, trace);
  });
}

// With C linkage, these are the functions that the header declares in the global namespace.
extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return ApiCall([&] {
    if (handle == nullptr || flags > cudaStreamNonBlocking) return cudaErrorInvalidValue;
    *handle = CreateStream(flags == cudaStreamNonBlocking ? Stream::Kind::kNonBlocking
                                                          : Stream::Kind::kBlocking);
    return cudaSuccess;
  });
}

// CUDA takes any priority, and promises no order for it.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(handle, flags);
}

cudaError_t cudaStreamCreate(cudaStream_t* handle) {
  return cudaStreamCreateWithFlags(handle, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return ApiCall([&] {
    const Stream* stream = FindStream(handle);
    if (stream == nullptr || stream->kind == Stream::Kind::kDefault) {
      return cudaErrorInvalidResourceHandle;
    }
    if (stream->capture) Fault("cudaStreamDestroy of a stream that is capturing");
    DestroyStream(handle);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return ReachStream(handle, Patience::kWait);
}

cudaError_t cudaStreamQuery(cudaStream_t handle) { return ReachStream(handle, Patience::kQuery); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t event_handle,
                                unsigned flags) {
  return ApiCall([&] {
    if (flags != cudaEventWaitDefault) Fault("cudaStreamWaitEvent's flags are not emulated");
    Stream* stream = FindStream(stream_handle);
    const Event* event = Events::Find(event_handle);
    if (stream == nullptr || event == nullptr) return cudaErrorInvalidResourceHandle;
    RETURN_IF_CUDA_ERROR(CheckUsable(*stream));
    if (event->capture) return FollowNodes(*stream, event->capture, event->nodes);
    if (!event->mark.stream) return cudaSuccess;
    if (stream->capture) return stream->capture->Invalidate(cudaErrorStreamCaptureIsolation);
    Trace("stream-wait");
    Push(*stream, {}, {event->mark});
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceSynchronize() {
  return ApiCall([&] {
    RETURN_IF_CUDA_ERROR(CheckDeviceWaitable(CurrentDevice()));
    Trace("wait");
    WaitForDevice(CurrentDevice());
    return cudaSuccess;
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  return ApiCall([&] {
    if (handle == nullptr || (flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)) != 0) {
      return cudaErrorInvalidValue;
    }
    *handle = Events::Add({.device = CurrentDevice(), .timed = !(flags & cudaEventDisableTiming)});
    return cudaSuccess;
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  return ApiCall(
      [&] { return Events::Remove(handle) ? cudaSuccess : cudaErrorInvalidResourceHandle; });
}

cudaError_t cudaEventRecord(cudaEvent_t event_handle, cudaStream_t stream_handle) {
  return ApiCall([&] {
    Stream* stream = FindStream(stream_handle);
    Event* event = Events::Find(event_handle);
    if (stream == nullptr || event == nullptr || event->device != stream->device) {
      return cudaErrorInvalidResourceHandle;
    }
    RETURN_IF_CUDA_ERROR(CheckUsable(*stream));
    *event = {.device = event->device, .timed = event->timed};
    if (stream->capture) {
      event->capture = stream->capture;
      event->nodes = stream->frontier;
      return cudaSuccess;
    }
    Trace("record");
    Work work;
    if (event->timed) {
      event->time = std::make_shared<std::chrono::steady_clock::time_point>();
      work.run = [time = event->time] {
        using Clock = std::chrono::steady_clock;
        *time = GetSettings().counted_time
                    ? Clock::time_point(std::chrono::microseconds(work_count))
                    : Clock::now();
        return true;
      };
    }
    event->mark = Push(*stream, std::move(work));
    return cudaSuccess;
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start_handle,
                                 cudaEvent_t end_handle) {
  return ApiCall([&] {
    const Event* start = Events::Find(start_handle);
    const Event* end = Events::Find(end_handle);
    if (milliseconds == nullptr) return cudaErrorInvalidValue;
    for (const Event* event : {start, end}) {
      if (event == nullptr || event->time == nullptr) return cudaErrorInvalidResourceHandle;
      if (event->mark.stream->finished < event->mark.count) return cudaErrorNotReady;
    }
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return cudaSuccess;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) { return ReachEvent(handle, Patience::kWait); }

cudaError_t cudaEventQuery(cudaEvent_t handle) { return ReachEvent(handle, Patience::kQuery); }

}  // extern "C"
}  // namespace chorus::emulator
