// The kernel of the warp-group product.
#pragma once

#include "runtime/cuda/kernels/hopper/fetching.cuh"
#include "runtime/cuda/kernels/hopper/multiplying.cuh"
#include "runtime/cuda/kernels/hopper/storing.cuh"

namespace chorus::cuda::hopper {

// Tells the compiler that a warp's lanes agree, so that it may keep what follows from the value in
// uniform registers. Products take their addresses from those.
__device__ __forceinline__ int SameInWarp(int value) { return __shfl_sync(kAllLanes, value, 0); }

template <typename Form>
__device__ __forceinline__ void MultiplyTiles(const Job& job, int group) {
  Ring<Form> ring(job.cut);
  while (true) {
    ring.AwaitFilled();
    const TileOfWork tile = ring.tile();
    const int tokens = SameInWarp(tile.tokens);
    if (tokens == 0) return;
    const SlabStore<Form> store(job, tile, group);
    GroupSums sums[Form::kSlabs] = {};
    MultiplySlabs<Form>(job, ring, group * Form::kSlabs * kSlabRows, tokens, sums);
    store.Run(sums);
  }
}

template <typename Form>
__global__ void __launch_bounds__(kThreads, 1)
    WarpGroupProductKernel(const __grid_constant__ Job job) {
  // Each thread starts with 168 registers. Those that fetch give some to those that multiply.
  constexpr int kMultiplyingRegisters = Form::kFp8Inputs && Form::kSlabs == 2 ? 224 : 208;
  if (static_cast<int>(threadIdx.x) < job.cut.stages) {
    StartBarrier(Head().filled[threadIdx.x], ArrivalsToFill<Form>(job));
    // One lane could arrive for its warp, but compute-sanitizer would then report races.
    StartBarrier(Head().freed[threadIdx.x], kMultiplyingGroups * kGroupThreads);
  }
  TileOfWork first{};
  if (!job.gathers() && Warp() < kGroupWarps) first = PrefetchFirstTile<Form>(job);
  __syncthreads();
  AwaitEarlierKernels();
  const int group = SameInWarp(Warp() / kGroupWarps);
  if (group == 0) {
    LowerRegistersTo<3 * 168 - kMultiplyingGroups * kMultiplyingRegisters>();
    FetchTiles<Form>(job, first);
  } else {
    RaiseRegistersTo<kMultiplyingRegisters>();
    MultiplyTiles<Form>(job, group - 1);
  }
}

}  // namespace chorus::cuda::hopper
