// What every call of the runtime API shares: the lock, the thread's device and error, the trace.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/functional/function_ref.h"

#define RETURN_IF_CUDA_ERROR(call) \
  if (const cudaError_t error = (call); error != cudaSuccess) return error

namespace chorus::emulator {

// Runs `body` under the emulator's lock, if there is a device, and keeps its error for
// cudaGetLastError.
cudaError_t ApiCall(absl::FunctionRef<cudaError_t()> body);

// Inside `ApiCall`: gives up the lock and the core for a moment.
void Pause();

// Of the calling thread.
int& CurrentDevice();
cudaError_t& LastError();

// Goes up with each piece of work in a stream, and with each lane's warp operation.
inline uint64_t work_count = 0;

// Appends a line to CHORUS_EMULATOR_TRACE, if that is set.
void Trace(std::string_view line);

// The objects behind one type of handle. A handle is never used twice, so a stale one is refused.
template <typename Handle, typename Object>
class Handles {
 public:
  static Handle Add(Object object) {
    // Low values name the default streams.
    static uintptr_t last = 0x100;
    const auto handle = reinterpret_cast<Handle>(++last);  // NOLINT(performance-no-int-to-ptr)
    Objects().emplace(handle, std::move(object));
    return handle;
  }

  static Object* Find(Handle handle) {
    const auto found = Objects().find(handle);
    return found == Objects().end() ? nullptr : &found->second;
  }

  static bool Remove(Handle handle) { return Objects().erase(handle) > 0; }

 private:
  static std::unordered_map<Handle, Object>& Objects() {
    static auto* const objects = new std::unordered_map<Handle, Object>;
    return *objects;
  }
};

}  // namespace chorus::emulator
