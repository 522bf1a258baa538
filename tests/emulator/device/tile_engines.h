// What Hopper adds to a multiprocessor: barriers in shared memory, the copy engine, and the
// products of warp groups. runtime/cuda/kernels/hopper/ptx.cuh says what each does.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "tests/emulator/device/hooks.h"

namespace chorus::emulator {

void StartBarrier(void* barrier, int arrivals);
void Arrive(void* barrier, int expected_bytes);
void ArriveAfterCopies(void* barrier);
void AwaitPhase(void* barrier, int parity);
void MeetWarpGroup();

// The destination holds NaN until a thread waits for the barrier.
void CopyBox(void* shared, const CUtensorMap& map, std::array<int, 4> at, void* barrier);
// cuTensorMapEncodeTiled
CUresult EncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                     const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                     const cuuint32_t* steps, CUtensorMapInterleave interleave,
                     CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                     CUtensorMapFloatOOBfill fill);

void StoreMatricesTransposed(void* shared_row, const uint32_t (&from)[4], Site site);

struct GroupProduct {
  float* sums;
  int columns;
  bool fp8 = false;
  bool adds = true;
  const uint32_t* fragment = nullptr;  // in place of `a`
  // Addresses in shared memory.
  uint32_t a = 0;
  uint32_t b = 0;
};

// A product reads its operands and writes its sums only when the warp waits for it.
void StartProduct(const GroupProduct& product);
void CommitProducts();
void WaitForProducts(int most_pending, Site site);

// Before and after each block.
void ResetBarriers();
void CheckProductsHaveEnded();

}  // namespace chorus::emulator
