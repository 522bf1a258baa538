// The emulator's twin of runtime/cuda/kernels/hopper/ptx.cuh, which says what each wrapper does.
#pragma once

#include <cuda.h>

#include "runtime/cuda/kernels/ptx.cuh"
#include "tests/emulator/device/tile_engines.h"

namespace chorus::cuda {

inline std::byte* SwizzledSharedMemory() { return emulator::shared_memory; }

template <int kRegisters>
void LowerRegistersTo() {}

template <int kRegisters>
void RaiseRegistersTo() {}

inline void MeetWarpGroup() { emulator::MeetWarpGroup(); }

struct Barrier {
  uint64_t bits;
};

inline void StartBarrier(Barrier& barrier, int arrivals) {
  emulator::StartBarrier(&barrier, arrivals);
}

inline void Arrive(Barrier& barrier) { emulator::Arrive(&barrier, 0); }
inline void ArriveAndExpect(Barrier& barrier, int bytes) { emulator::Arrive(&barrier, bytes); }
inline void ArriveAfterCopies(Barrier& barrier) { emulator::ArriveAfterCopies(&barrier); }
inline void AwaitPhase(Barrier& barrier, int parity) { emulator::AwaitPhase(&barrier, parity); }

struct BoxPlace {
  int x, y, z, w;
};

inline void CopyBox(void* shared, const CUtensorMap& map, BoxPlace at, Barrier& barrier) {
  emulator::CopyBox(shared, map, {at.x, at.y, at.z, at.w}, &barrier);
}

inline void PrefetchBox(const CUtensorMap& /*map*/, BoxPlace /*at*/) {}

inline void ShowWritesToProducts() {}

inline void StoreMatricesTransposed(void* shared_row, const uint32_t (&from)[4],
                                    emulator::Site site = emulator::Site::current()) {
  emulator::StoreMatricesTransposed(shared_row, from, site);
}

inline uint32_t AndOr(uint32_t bits, uint32_t mask, uint32_t more) { return (bits & mask) | more; }

struct Strip32 {
  explicit Strip32(const void* tile) : address(SharedAddress(tile)) {}
  Strip32 Plus(int bytes) const { return Strip32(emulator::shared_memory + address + bytes); }

  uint32_t address;
};

using GroupSums = float[64];

inline void BeginProducts() {}
inline void CommitProducts() { emulator::CommitProducts(); }

template <int kPending>
void WaitForProducts(emulator::Site site = emulator::Site::current()) {
  emulator::WaitForProducts(kPending, site);
}

template <int kColumns>
void PinSums(GroupSums& /*sums*/) {}

inline void PinFragment(uint32_t (& /*a*/)[4]) {}

template <int kColumns>
void MultiplyStrips(GroupSums& sums, Strip32 a, Strip32 b) {
  emulator::StartProduct({.sums = sums, .columns = kColumns, .a = a.address, .b = b.address});
}

template <int kColumns, bool kAdds>
void MultiplyFp8Strips(GroupSums& sums, Strip32 a, Strip32 b) {
  emulator::StartProduct({.sums = sums,
                          .columns = kColumns,
                          .fp8 = true,
                          .adds = kAdds,
                          .a = a.address,
                          .b = b.address});
}

template <int kColumns>
void MultiplyFragment(GroupSums& sums, const uint32_t (&a)[4], Strip32 b) {
  emulator::StartProduct({.sums = sums, .columns = kColumns, .fragment = a, .b = b.address});
}

}  // namespace chorus::cuda
