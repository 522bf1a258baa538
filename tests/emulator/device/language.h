// What nvcc adds to C++, for g++. It is included ahead of every emulated .cu file.
#pragma once

// These define __global__ and the like as nothing, and the vector types.
#include <cuda_runtime_api.h>
#include <vector_functions.h>
// Unlike <cmath>, it promises the overloads in the global namespace.
#include <math.h>

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "tests/emulator/device/hooks.h"
#include "tests/emulator/device/launch.h"

// NOLINTBEGIN(bugprone-reserved-identifier)

#define __launch_bounds__(...)
#undef __grid_constant__
#define __grid_constant__
// Left empty, it would give each thread its own copy. Kernels use SharedMemory<T>().
#undef __shared__

inline constexpr const uint3& threadIdx = chorus::emulator::position.thread;
inline constexpr const uint3& blockIdx = chorus::emulator::position.block;
inline constexpr const dim3& blockDim = chorus::emulator::position.block_size;
inline constexpr const dim3& gridDim = chorus::emulator::position.grid_size;
inline constexpr int warpSize = 32;

namespace chorus::emulator::language {

inline void __syncthreads(Site site = Site::current()) { SyncBlock(false, site); }

inline int __syncthreads_count(int vote, Site site = Site::current()) {
  return SyncBlock(vote != 0, site).yes;
}

inline int __syncthreads_or(int vote, Site site = Site::current()) {
  return SyncBlock(vote != 0, site).yes > 0;
}

inline int __syncthreads_and(int vote, Site site = Site::current()) {
  const BarrierVotes votes = SyncBlock(vote != 0, site);
  return votes.yes == votes.threads;
}

inline void __syncwarp(unsigned mask = 0xFFFFFFFF, Site site = Site::current()) {
  Ballot(mask, false, site);
}

inline unsigned __ballot_sync(unsigned mask, int vote, Site site = Site::current()) {
  return Ballot(mask, vote != 0, site);
}

inline int __any_sync(unsigned mask, int vote, Site site = Site::current()) {
  return Ballot(mask, vote != 0, site) != 0;
}

inline int __all_sync(unsigned mask, int vote, Site site = Site::current()) {
  return Ballot(mask, vote != 0, site) == mask;
}

template <typename T>
  requires std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8)
T ShuffleValue(unsigned mask, T value, ShuffleMode mode, int operand, int width, Site site) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const Bits bits = Shuffle(mask, std::bit_cast<Bits>(value), mode, operand, width, site);
  return std::bit_cast<T>(bits);
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32, Site site = Site::current()) {
  return ShuffleValue(mask, value, ShuffleMode::kIndex, lane, width, site);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32, Site site = Site::current()) {
  return ShuffleValue(mask, value, ShuffleMode::kUp, by, width, site);
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32,
                   Site site = Site::current()) {
  return ShuffleValue(mask, value, ShuffleMode::kDown, by, width, site);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32, Site site = Site::current()) {
  return ShuffleValue(mask, value, ShuffleMode::kXor, bits, width, site);
}

template <std::integral T>
T __reduce_max_sync(unsigned mask, T value, Site site = Site::current()) {
  for (int bits = 16; bits > 0; bits /= 2)
    value = std::max(value, __shfl_xor_sync(mask, value, bits, 32, site));
  return value;
}

template <std::integral T>
T __reduce_min_sync(unsigned mask, T value, Site site = Site::current()) {
  return ~__reduce_max_sync(mask, ~value, site);
}

// One thread runs at a time, so any update is atomic.
template <typename T>
concept AtomicInteger =
    std::same_as<T, int> || std::same_as<T, unsigned> || std::same_as<T, unsigned long long>;

template <AtomicInteger T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, static_cast<std::make_unsigned_t<T>>(*address) + value);
}

inline float atomicAdd(float* address, float value) {
  return std::exchange(*address, *address + value);
}

template <AtomicInteger T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, T{*address < value ? value : *address});
}

template <AtomicInteger T>
T atomicMin(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, T{*address < value ? *address : value});
}

template <AtomicInteger T>
T atomicOr(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, *address | value);
}

template <AtomicInteger T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, value);
}

inline void __threadfence() {}

template <typename T>
T __ldcg(const T* address) {
  return *address;
}

inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline float __int_as_float(int x) { return std::bit_cast<float>(x); }
inline int __popc(unsigned x) { return std::popcount(x); }
inline int __clz(int x) { return std::countl_zero(static_cast<unsigned>(x)); }
inline int __ffs(int x) { return __builtin_ffs(x); }

// Each of the selector's four lowest nibbles picks one of the eight bytes, by its three low bits.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

// Saturates.
inline unsigned long long __float2ull_rn(float x) {
  if (isnan(x)) return 1ULL << 63;
  if (x >= 0x1p64F) return ~0ULL;
  return x <= 0 ? 0 : static_cast<unsigned long long>(nearbyintf(x));
}

// A template, so that it gives way to the function in newer C libraries.
template <typename = void>
float rsqrtf(float x) {
  return 1.0F / sqrtf(x);
}

// CUDA has these for integers of one size. Mixed signs compare as unsigned.
template <std::integral A, std::integral B>
  requires(sizeof(+A{}) == sizeof(+B{}))
auto min(A a, B b) {
  using Common = decltype(a + b);
  return static_cast<Common>(static_cast<Common>(a) < static_cast<Common>(b) ? a : b);
}

template <std::integral A, std::integral B>
  requires(sizeof(+A{}) == sizeof(+B{}))
auto max(A a, B b) {
  using Common = decltype(a + b);
  return static_cast<Common>(static_cast<Common>(a) < static_cast<Common>(b) ? b : a);
}

}  // namespace chorus::emulator::language

// NOLINTEND(bugprone-reserved-identifier)

using namespace chorus::emulator::language;  // NOLINT(google-build-using-namespace)
