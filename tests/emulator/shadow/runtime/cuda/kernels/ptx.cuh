// The emulator's twin of runtime/cuda/kernels/ptx.cuh, which says what each wrapper does.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "runtime/small_floats.h"
#include "tests/emulator/device/hooks.h"
#include "tests/emulator/stand_in.h"

namespace chorus::cuda {

template <typename T>
T& SharedMemory() {
  return *reinterpret_cast<T*>(emulator::shared_memory);
}

inline void LetNextKernelStart() {}

inline void AwaitEarlierKernels(bool /*let_next_start*/ = true) { emulator::AwaitEarlierKernels(); }

// It reads both ends, so that the sanitizers check them.
inline void Prefetch(const void* global, int bytes) {
  if (bytes <= 0 || (reinterpret_cast<uintptr_t>(global) | bytes) % 16 != 0)
    emulator::Fault("a prefetch is empty or misaligned");
  const auto* first = static_cast<const volatile char*>(global);
  [[maybe_unused]] const char ends[] = {first[0], first[bytes - 1]};
}

inline void LoadOnce(uint32_t (&to)[4], const void* global) {
  if (reinterpret_cast<uintptr_t>(global) % sizeof(to) != 0)
    emulator::Fault("a wide load is misaligned");
  std::memcpy(to, global, sizeof(to));
}

inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<const std::byte*>(pointer) - emulator::shared_memory;
}

inline void CopyAsync(void* shared, const void* global, int source_bytes) {
  emulator::StartCopy(shared, global, 16, source_bytes);
}

template <int kBytes>
void CopyAhead(void* shared, const void* global, bool zeros = false) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
  emulator::StartCopy(shared, global, kBytes, zeros ? 0 : kBytes);
}

inline void CommitCopies() { emulator::CommitCopyGroup(); }

template <int kPending>
void WaitForCopies() {
  emulator::WaitForCopyGroups(kPending);
}

// All callers count as one place in the source.
template <int kThreads>
void MeetOtherWarps() {
  if (emulator::SyncBlock(false, emulator::Site::current()).threads != kThreads) {
    emulator::Fault("a barrier names another number of threads than have come to it");
  }
}

inline void LoadMatrices(uint32_t (&to)[4], const void* shared_row,
                         emulator::Site site = emulator::Site::current()) {
  emulator::LoadMatrices(to, shared_row, /*transposed=*/false, site);
}

inline void LoadMatricesTransposed(uint32_t (&to)[4], const void* shared_row,
                                   emulator::Site site = emulator::Site::current()) {
  emulator::LoadMatrices(to, shared_row, /*transposed=*/true, site);
}

template <typename T>
void MultiplyAccumulate(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                        emulator::Site site = emulator::Site::current()) {
  static_assert(std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>);
  emulator::Mma(std::is_same_v<T, __half> ? emulator::MmaType::kFp16 : emulator::MmaType::kBf16,
                sums, a, b0, b1, site);
}

inline uint32_t ToFp8Pair(float first, float second) {
  return ToFp8(first) | uint32_t{ToFp8(second)} << 8;
}

inline uint32_t SignExtendBytes(uint32_t first, int low, uint32_t second, int high) {
  const auto extended = [](uint32_t word, int byte) -> uint32_t {
    return static_cast<uint16_t>(static_cast<int8_t>(word >> 8 * byte));
  };
  return extended(first, low) | extended(second, high) << 16;
}

inline float Reciprocal(float x) {
  const auto flushed = [](float y) {
    return std::fpclassify(y) == FP_SUBNORMAL ? std::copysign(0.0F, y) : y;
  };
  return flushed(1 / flushed(x));
}

inline float Exp2(float x) {
  const float result = std::exp2(x);
  return result < std::numeric_limits<float>::min() ? 0.0F : result;
}

}  // namespace chorus::cuda
