// Runs a kernel's blocks one after another, and a block's threads as fibers, in a seeded order.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "tests/emulator/device/hooks.h"

namespace chorus::emulator {

inline constexpr int kLanes = 32;
inline constexpr uint32_t kAllLanes = 0xFFFFFFFF;
inline constexpr int kMostThreads = 1024;
inline constexpr uint3 kLargestBlock = {1024, 1024, 64};
inline constexpr uint3 kLargestGrid = {0x7FFFFFFF, 65535, 65535};

void RunGrid(const Kernel& kernel, dim3 grid_size, dim3 block_size, size_t shared_bytes);

// What each lane of a warp brought to `MeetWarp`.
using LaneRequests = std::array<void*, kLanes>;
using WarpOperation = void (*)(const LaneRequests& requests, uint32_t mask);

// Waits for the lanes in `mask`. The last to arrive runs `operation` for them all.
void MeetWarp(uint32_t mask, void* request, WarpOperation operation, Site site);

// The running thread waits until another wakes all that do.
void Sleep();
void WakeSleepers();

bool InKernel();
int ThreadInBlock();

// The end of a fault's message: the kernel, block and thread, or nothing outside a kernel.
std::string DescribeRunningKernel();
std::string KernelName(const void* function);

}  // namespace chorus::emulator
