// The templates of <cuda_runtime.h> that launch a kernel.
#pragma once

#include <cuda_runtime_api.h>

#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

#include "tests/emulator/device/hooks.h"

namespace chorus::emulator {

// C++ cannot list a struct's members, but it can initialise them all from values of this type, with
// nested structs and arrays flattened. The pointers are then the words that hold the mark.
struct MemberProbe {
  alignas(256) static inline char mark;

  template <typename Member>
    requires(!std::is_aggregate_v<Member> && std::is_default_constructible_v<Member>)
  operator Member() const {  // NOLINT(google-explicit-constructor)
    if constexpr (std::is_convertible_v<Member, const void*> && std::is_pointer_v<Member>) {
      return reinterpret_cast<Member>(&mark);
    } else {
      return Member();
    }
  }
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-braces"
template <typename T, typename... Probes>
T WithMarkedPointers() {
  if constexpr (sizeof...(Probes) < 96 && requires { T{Probes{}..., MemberProbe{}}; }) {
    return WithMarkedPointers<T, Probes..., MemberProbe>();
  } else {
    return T{Probes{}...};
  }
}
#pragma GCC diagnostic pop

template <typename T>
void CollectPointers(const T& argument, std::vector<const void*>& pointers) {
  if constexpr (std::is_pointer_v<T> && std::is_convertible_v<T, const void*>) {
    pointers.push_back(argument);
  } else if constexpr (std::is_aggregate_v<T> && std::is_default_constructible_v<T>) {
    const auto word = [](const T& object, size_t offset) {
      const void* value = nullptr;
      std::memcpy(static_cast<void*>(&value), reinterpret_cast<const char*>(&object) + offset,
                  sizeof value);
      return value;
    };
    static const T marked = WithMarkedPointers<T>();
    for (size_t offset = 0; offset + sizeof(void*) <= sizeof(T); offset += sizeof(void*)) {
      if (word(marked, offset) == &MemberProbe::mark) pointers.push_back(word(argument, offset));
    }
  }
}

}  // namespace chorus::emulator

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*function)(Parameters...),
                               Arguments&&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "A kernel's arguments are too large");
  return [&](Parameters... frozen) {
    chorus::emulator::Kernel kernel{reinterpret_cast<const void*>(function),
                                    [=] { function(frozen...); }};
    (chorus::emulator::CollectPointers(frozen, kernel.pointers), ...);
    return chorus::emulator::LaunchKernel(config, std::move(kernel));
  }(std::forward<Arguments>(arguments)...);
}

template <typename... Parameters>
cudaError_t cudaFuncSetAttribute(void (*function)(Parameters...), cudaFuncAttribute attribute,
                                 int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(function), attribute, value);
}

template <typename... Parameters>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*function)(Parameters...)) {
  return cudaFuncGetAttributes(attributes, reinterpret_cast<const void*>(function));
}
