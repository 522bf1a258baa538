// The emulator's twin of runtime/cuda/kernels/ptx.cuh, which says what each wrapper does.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "tests/emulator/device/hooks.h"
#include "tests/emulator/stand_in.h"

namespace chorus::cuda {

template <typename T>
T& SharedMemory() {
  return *reinterpret_cast<T*>(emulator::shared_memory);
}

inline void AwaitEarlierKernels() { emulator::AwaitEarlierKernels(); }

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

inline float Exp2(float x) {
  const float result = std::exp2(x);
  return result < std::numeric_limits<float>::min() ? 0.0F : result;
}

}  // namespace chorus::cuda
