// What the stand-ins for NVIDIA's libraries need of the emulated device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

namespace chorus::emulator {

// Work in a stream. It is called, with device memory accessible, until it returns true, and never
// blocks. A graph that captured it runs it anew at each launch.
using StreamWork = std::function<bool()>;

// Queues `work`, or records it if the stream is capturing. `name` is for messages.
cudaError_t Enqueue(cudaStream_t stream, std::string name, StreamWork work);

// Whether the bytes lie within one live allocation on the current device.
bool IsDeviceMemory(const void* pointer, size_t bytes);

// Acts on CHORUS_EMULATOR_LIBRARY_FAULT, for work that is running: it may crash or hang. Says
// whether the work should give a wrong result.
bool Misbehaves(std::string_view library);

// Prints "emulator: MESSAGE" and aborts. For misuse that hardware would not report.
[[noreturn]] void Fault(std::string_view message);

}  // namespace chorus::emulator
