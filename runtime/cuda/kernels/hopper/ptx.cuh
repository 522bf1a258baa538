// The inline PTX that only Hopper (sm_90a) has. The emulator has a twin of this header.
//
// A warp group is four warps, the first at a multiple of four. Its products run on the tensor cores
// in the background, on operands in shared memory. The copy engine (TMA) brings those there.
#pragma once

#include <cuda.h>

#include "runtime/cuda/kernels/ptx.cuh"

namespace chorus::cuda {

// The block's dynamic shared memory, aligned for swizzled tiles.
__device__ __forceinline__ std::byte* SwizzledSharedMemory() {
  extern __shared__ __align__(1024) std::byte swizzled_shared[];
  return swizzled_shared;
}

// A warp group hands registers back to the block, or waits to get those that others hand back.
template <int kRegisters>
__device__ __forceinline__ void LowerRegistersTo() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void RaiseRegistersTo() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// __syncthreads for one warp group.
__device__ __forceinline__ void MeetWarpGroup() {
  asm volatile("bar.sync %0, 128;" ::"r"(threadIdx.x / 128 + 1) : "memory");
}

// It lies in shared memory. A phase ends once all arrivals and all expected bytes have come, and
// the next one then begins.
struct Barrier {
  uint64_t bits;
};

// A __syncthreads must follow before it is used.
__device__ __forceinline__ void StartBarrier(Barrier& barrier, int arrivals) {
  asm volatile(
      "mbarrier.init.shared::cta.b64 [%0], %1;\n"
      "fence.mbarrier_init.release.cluster;" ::"r"(SharedAddress(&barrier)),
      "r"(arrivals)
      : "memory");
}

__device__ __forceinline__ void Arrive(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(SharedAddress(&barrier))
               : "memory");
}

// The phase also waits for `bytes` from CopyBox.
__device__ __forceinline__ void ArriveAndExpect(Barrier& barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(SharedAddress(&barrier)),
      "r"(bytes)
      : "memory");
}

// The arrival comes when all of this thread's CopyAsync calls so far have ended.
__device__ __forceinline__ void ArriveAfterCopies(Barrier& barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(SharedAddress(&barrier))
               : "memory");
}

// Waits while the current phase's number has this parity. Phases count from 0.
__device__ __forceinline__ void AwaitPhase(Barrier& barrier, int parity) {
  asm volatile(
      "{\n"
      ".reg .pred ended;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
      "@!ended bra again;\n"
      "}" ::"r"(SharedAddress(&barrier)),
      "r"(parity)
      : "memory");
}

// The first value of a box, in a tensor of four dimensions.
struct BoxPlace {
  int x, y, z, w;
};

// Starts to copy a box to `shared`, a multiple of 1024. What lies outside the tensor becomes zeros,
// and counts among the bytes too. `map` is a __grid_constant__ argument of the kernel.
__device__ __forceinline__ void CopyBox(void* shared, const CUtensorMap& map, BoxPlace at,
                                        Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(SharedAddress(shared)),
      "l"(&map), "r"(SharedAddress(&barrier)), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
      : "memory");
}

// As Prefetch.
__device__ __forceinline__ void PrefetchBox(const CUtensorMap& map, BoxPlace at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w));
}

// Products read shared memory by another path than threads do. This lets them see what CopyAsync
// or plain stores have put there.
__device__ __forceinline__ void ShowWritesToProducts() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A warp stores four 8 x 8 matrices of 16-bit values, each transposed. Lane l points to where
// column l % 8 of matrix l / 8 goes.
__device__ __forceinline__ void StoreMatricesTransposed(void* shared_row,
                                                        const uint32_t (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   SharedAddress(shared_row)),
               "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

// (bits & mask) | more. Given two constants, the compiler would take two instructions.
__device__ __forceinline__ uint32_t AndOr(uint32_t bits, uint32_t mask, uint32_t more) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(more));
  return result;
}

// wgmma's matrix descriptor, for 32 bytes of each row of a tile in shared memory. The tile starts
// at a multiple of 1024, and has rows of 128 bytes whose chunks are permuted as in Tile.
struct Strip32 {
  __device__ __forceinline__ explicit Strip32(const void* tile) : bits(SharedAddress(tile) / 16) {}
  __device__ __forceinline__ Strip32 Plus(int bytes) const {
    Strip32 moved = *this;
    moved.bits += bytes / 16;
    return moved;
  }
  // Eight rows take 1024 bytes, and the swizzle is the one of 128.
  __device__ __forceinline__ uint64_t descriptor() const {
    return uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | bits;
  }

  uint32_t bits;
};

// A thread's share of 64 rows by up to 128 columns. Each warp has 16 rows, and each four values lie
// in eight columns as the sums of MultiplyAccumulate do.
using GroupSums = float[64];

// The warp group calls this before products whose registers it has touched.
__device__ __forceinline__ void BeginProducts() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Closes a batch of products.
__device__ __forceinline__ void CommitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most `kPending` of the newest batches are unfinished. Until then, a product's
// registers and tiles must be left alone.
template <int kPending>
__device__ __forceinline__ void WaitForProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving a use of the sums across BeginProducts or WaitForProducts.
template <int kColumns>
__device__ __forceinline__ void PinSums(GroupSums& sums) {
#pragma unroll
  for (int i = 0; i < kColumns / 2; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

__device__ __forceinline__ void PinFragment(uint32_t (&a)[4]) {
  asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory");
}

// The instruction names each register of its sums, so every width needs a text of its own.
// clang-format off
#define CHORUS_EIGHT(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3]), \
    "+f"(sums[(i) + 4]), "+f"(sums[(i) + 5]), "+f"(sums[(i) + 6]), "+f"(sums[(i) + 7])
#define CHORUS_SUMS_16 CHORUS_EIGHT(0)
#define CHORUS_SUMS_32 CHORUS_SUMS_16, CHORUS_EIGHT(8)
#define CHORUS_SUMS_48 CHORUS_SUMS_32, CHORUS_EIGHT(16)
#define CHORUS_SUMS_64 CHORUS_SUMS_48, CHORUS_EIGHT(24)
#define CHORUS_SUMS_80 CHORUS_SUMS_64, CHORUS_EIGHT(32)
#define CHORUS_SUMS_96 CHORUS_SUMS_80, CHORUS_EIGHT(40)
#define CHORUS_SUMS_112 CHORUS_SUMS_96, CHORUS_EIGHT(48)
#define CHORUS_SUMS_128 CHORUS_SUMS_112, CHORUS_EIGHT(56)
#define CHORUS_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define CHORUS_NAMES_32 CHORUS_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define CHORUS_NAMES_48 CHORUS_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define CHORUS_NAMES_64 CHORUS_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define CHORUS_NAMES_80 CHORUS_NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define CHORUS_NAMES_96 CHORUS_NAMES_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define CHORUS_NAMES_112 CHORUS_NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define CHORUS_NAMES_128 CHORUS_NAMES_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
// FORM gets the width, and the names of the five operands that follow the sums.
#define CHORUS_EACH_WIDTH(FORM)                                          \
  static_assert(kColumns % 16 == 0 && kColumns <= 128);                  \
  if constexpr (kColumns == 16) FORM(16, "%8", "%9", "%10", "%11", "%12");    \
  if constexpr (kColumns == 32) FORM(32, "%16", "%17", "%18", "%19", "%20");  \
  if constexpr (kColumns == 48) FORM(48, "%24", "%25", "%26", "%27", "%28");  \
  if constexpr (kColumns == 64) FORM(64, "%32", "%33", "%34", "%35", "%36");  \
  if constexpr (kColumns == 80) FORM(80, "%40", "%41", "%42", "%43", "%44");  \
  if constexpr (kColumns == 96) FORM(96, "%48", "%49", "%50", "%51", "%52");  \
  if constexpr (kColumns == 112) FORM(112, "%56", "%57", "%58", "%59", "%60"); \
  if constexpr (kColumns == 128) FORM(128, "%64", "%65", "%66", "%67", "%68")

#define CHORUS_STRIPS(n, first, second, ...)                                        \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {"         \
               CHORUS_NAMES_##n "}, " first ", " second ", 1, 1, 1, 0, 0;"          \
               : CHORUS_SUMS_##n : "l"(a.descriptor()), "l"(b.descriptor()))
#define CHORUS_FP8_STRIPS(n, first, second, third, ...)                             \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k32.f32.e4m3.e4m3 {"         \
               CHORUS_NAMES_##n "}, " first ", " second ", " third ", 1, 1;"        \
               : CHORUS_SUMS_##n : "l"(a.descriptor()), "l"(b.descriptor()), "n"(int{kAdds}))
#define CHORUS_FRAGMENT(n, a0, a1, a2, a3, strip)                                   \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {"         \
               CHORUS_NAMES_##n "}, {" a0 ", " a1 ", " a2 ", " a3 "}, " strip ", 1, 1, 1, 0;" \
               : CHORUS_SUMS_##n : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor()))
// clang-format on

// A warp group starts sums += a * b^T in bf16, for 64 rows of `a` and kColumns rows of `b`.
template <int kColumns>
__device__ __forceinline__ void MultiplyStrips(GroupSums& sums, Strip32 a, Strip32 b) {
  CHORUS_EACH_WIDTH(CHORUS_STRIPS);
}

// The same in E4M3. Its sums keep only about 14 bits. Unless kAdds, they start from zero.
template <int kColumns, bool kAdds>
__device__ __forceinline__ void MultiplyFp8Strips(GroupSums& sums, Strip32 a, Strip32 b) {
  CHORUS_EACH_WIDTH(CHORUS_FP8_STRIPS);
}

// The same in bf16, with each warp's 16 rows of `a` in registers, as for MultiplyAccumulate.
template <int kColumns>
__device__ __forceinline__ void MultiplyFragment(GroupSums& sums, const uint32_t (&a)[4],
                                                 Strip32 b) {
  CHORUS_EACH_WIDTH(CHORUS_FRAGMENT);
}

}  // namespace chorus::cuda
