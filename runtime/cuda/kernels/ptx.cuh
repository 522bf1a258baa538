// All the inline PTX, with a wrapper for each instruction. The emulator has a twin of this header.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "runtime/small_floats.h"

namespace chorus::cuda {

// The block's dynamic shared memory. Kernels use no other, so that the emulator can guard it.
template <typename T>
__device__ __forceinline__ T& SharedMemory() {
  extern __shared__ __align__(128) uint4 dynamic_shared[];
  return *reinterpret_cast<T*>(dynamic_shared);
}

// From sm_90 on, a kernel may be launched while the one before it still runs (programmatic
// dependent launch). That happens once all of this kernel's blocks have called this, or ended.
__device__ __forceinline__ void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until the kernel before this one has ended and its writes can be seen. Every kernel calls
// it before it reads or writes memory.
__device__ __forceinline__ void AwaitEarlierKernels(bool let_next_start = true) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  if (let_next_start) LetNextKernelStart();
}

// Starts to bring `bytes` into the L2 cache, on sm_90 and later. They and the address are multiples
// of 16. All writes pass through that cache, so this may come before AwaitEarlierKernels.
__device__ __forceinline__ void Prefetch([[maybe_unused]] const void* global,
                                         [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(global)),
               "r"(bytes));
#endif
}

// Loads aligned words that won't be needed again, so the caches drop them first. A step's small
// tables and its kernels' code then outlast the gigabytes that stream past them.
__device__ __forceinline__ void LoadOnce(uint32_t (&to)[4], const void* global) {
  asm volatile("ld.global.cs.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "l"(__cvta_generic_to_global(global)));
}

__device__ __forceinline__ uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a copy of `source_bytes` (0 to 16) from global memory, and fills the rest of 16 bytes with
// zeros. Both addresses are multiples of 16.
__device__ __forceinline__ void CopyAsync(void* shared, const void* global, int source_bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(shared)),
               "l"(__cvta_generic_to_global(global)), "r"(source_bytes)
               : "memory");
}

// The same for 4, 8 or 16 bytes, whose addresses are multiples of that. The L2 cache also fetches
// the rest of their line, for later copies.
template <int kBytes>
__device__ __forceinline__ void CopyAhead(void* shared, const void* global, bool zeros = false) {
  if constexpr (kBytes == 16) {
    asm volatile(
        "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(SharedAddress(shared)),
        "l"(__cvta_generic_to_global(global)), "r"(zeros ? 0 : kBytes)
        : "memory");
  } else {
    asm volatile(
        "cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(SharedAddress(shared)),
        "l"(__cvta_generic_to_global(global)), "n"(kBytes), "r"(zeros ? 0 : kBytes)
        : "memory");
  }
}

// Closes a group of this thread's copies.
__device__ __forceinline__ void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until at most `kPending` of this thread's newest groups are unfinished.
template <int kPending>
__device__ __forceinline__ void WaitForCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// __syncthreads for a block of `kThreads` whose warps are in different branches.
template <int kThreads>
__device__ __forceinline__ void MeetOtherWarps() {
  asm volatile("barrier.sync 1, %0;" ::"n"(kThreads) : "memory");
}

// A warp loads four 8 x 8 matrices of 16-bit values. Lane l points to row l % 8 of matrix l / 8.
__device__ __forceinline__ void LoadMatrices(uint32_t (&to)[4], const void* shared_row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(SharedAddress(shared_row))
               : "memory");
}

__device__ __forceinline__ void LoadMatricesTransposed(uint32_t (&to)[4], const void* shared_row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(SharedAddress(shared_row))
               : "memory");
}

// A warp computes sums[16 x 8] += a[16 x 16] * b[16 x 8], for T of __nv_bfloat16 or __half.
template <typename T>
__device__ __forceinline__ void MultiplyAccumulate(float (&sums)[4], const uint32_t (&a)[4],
                                                   uint32_t b0, uint32_t b1) {
  if constexpr (std::is_same_v<T, __half>) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    static_assert(std::is_same_v<T, __nv_bfloat16>);
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

#if __CUDA_ARCH__ >= 890
// Two of E4M3 become two of fp16, in the same order.
__device__ __forceinline__ uint32_t ConvertFp8Pair(uint16_t codes) {
  uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(codes));
  return halves;
}
#endif

// Two values as ToFp8 rounds them, the first in the low byte. A NaN may stay one.
__device__ __forceinline__ uint32_t ToFp8Pair(float first, float second) {
#if __CUDA_ARCH__ >= 890
  uint16_t codes;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(second), "f"(first));
  return codes;
#else
  return ToFp8(first) | uint32_t{ToFp8(second)} << 8;
#endif
}

// Byte `low` of `first` and byte `high` of `second`, each extended to 16 bits with its sign.
__device__ __forceinline__ uint32_t SignExtendBytes(uint32_t first, int low, uint32_t second,
                                                    int high) {
  uint32_t halves;
  asm("prmt.b32 %0, %1, %2, %3;"
      : "=r"(halves)
      : "r"(first), "r"(second), "r"(0xC480 + 0x0011 * low + 0x1100 * high));
  return halves;
}

// Within 1 ulp. Subnormal arguments and results become 0.
__device__ __forceinline__ float Reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Within 2 ulp; exact at 0 and at -infinity. Subnormal results become 0.
__device__ __forceinline__ float Exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

}  // namespace chorus::cuda
