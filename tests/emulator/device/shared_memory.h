// The running block's shared memory, and the asynchronous copies into it.
#pragma once

#include <cstddef>
#include <functional>

namespace chorus::emulator {

// What a kernel may ask for: on Hopper, or else the least of any GPU since sm_80.
size_t MostSharedBytes();
// What it gets without asking.
inline constexpr size_t kDefaultSharedBytes = 48 << 10;

// Once a launch: sets the size, and puts guards around it.
void ResizeSharedMemory(size_t bytes);
// Once a block: fills it with NaN, and forgets the copies that no thread waited for.
void ResetSharedMemory(int threads);
void CheckSharedRedZones();

// Each faults unless the bytes lie in that memory. Shared ones must be aligned to their size.
void CheckShared(const void* pointer, size_t bytes, const char* instruction);
void CheckSource(const void* global, size_t bytes, const char* instruction);
// Faults unless `row` points to 16 aligned bytes of shared memory.
void CheckSharedRow(const void* row, const char* instruction);
// True of the guards too.
bool NearSharedMemory(const void* pointer);

// The running thread's unfinished copies are then finished by calling the result.
std::function<void()> TakeStartedCopies();

// Where a byte of a tile lies when its rows' 16-byte chunks are swizzled. Rows have 64 or 128
// bytes.
constexpr size_t Swizzled(size_t offset, size_t row_bytes) {
  return offset ^ (offset >> 7 & (row_bytes / 16 - 1)) << 4;
}

}  // namespace chorus::emulator
