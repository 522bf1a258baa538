#include "tests/emulator/device/shared_memory.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/emulator/device/grid.h"
#include "tests/emulator/device/hooks.h"
#include "tests/emulator/guards.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator {

std::byte* shared_memory = nullptr;

namespace {

constexpr size_t kRowBytes = 16;
constexpr size_t kRegionBytes = 228 << 10;
constexpr size_t kGuardBytes = 1 << 20;

// The block's bytes come last in the region, so that even a read past their last row faults.
std::span<std::byte> region;
size_t shared_bytes = 0;

struct Copy {
  void* to;
  const void* from;
  int bytes;
  int source_bytes;
  // How many groups the thread had committed before it.
  int group;
};

struct Copies {
  std::vector<Copy> pending;
  int groups = 0;
};

Copies& CopiesOf(int thread) {
  static auto* const copies = new std::array<Copies, kMostThreads>;
  return (*copies)[thread];
}

std::span<std::byte> Before() { return {region.data(), shared_memory}; }
std::span<std::byte> After() { return region.subspan(Before().size() + shared_bytes); }

void CheckAligned(const void* pointer, size_t bytes, const char* instruction) {
  if (reinterpret_cast<uintptr_t>(pointer) % bytes != 0) {
    Fault(absl::StrCat(instruction, " with an address that is not a multiple of ", bytes));
  }
}

void Finish(const Copy& copy) {
  std::memset(copy.to, 0, copy.bytes);
  if (copy.source_bytes > 0) std::memcpy(copy.to, copy.from, copy.source_bytes);
}

}  // namespace

size_t MostSharedBytes() { return (GetSettings().capability == 90 ? 227 : 99) << 10; }

void CheckShared(const void* pointer, size_t bytes, const char* instruction) {
  const size_t offset =
      reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(shared_memory);
  if (offset > shared_bytes || shared_bytes - offset < bytes) {
    Fault(absl::StrCat(instruction, " out of bounds of shared memory"));
  }
  CheckAligned(pointer, bytes, instruction);
}

void CheckSource(const void* global, size_t bytes, const char* instruction) {
  const Allocation* source = InDeviceArena(global) ? FindAllocation(global) : nullptr;
  if (source == nullptr || !source->Holds(global, bytes))
    Fault(absl::StrCat(instruction, " from out of bounds of device memory"));
}

void ResizeSharedMemory(size_t bytes) {
  if (region.empty()) {
    region = {ReservePages(kRegionBytes + 2 * kGuardBytes) + kGuardBytes, kRegionBytes};
    SetAccessible(region, true);
    MakeRedZone(region);
  }
  MakeRedZone(region.last(RoundUp(shared_bytes, kRowBytes)));
  shared_bytes = bytes;
  shared_memory = region.last(RoundUp(bytes, kRowBytes)).data();
}

void ResetSharedMemory(int threads) {
  MakeFresh({shared_memory, shared_bytes});
  for (int thread = 0; thread < threads; ++thread) {
    CopiesOf(thread).pending.clear();
    CopiesOf(thread).groups = 0;
  }
}

void CheckSharedRedZones() {
  if (!IsIntact(Before()) || !IsIntact(After())) Fault("write out of bounds of shared memory");
}

void CheckSharedRow(const void* row, const char* instruction) {
  CheckShared(row, kRowBytes, instruction);
}

bool NearSharedMemory(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) + kGuardBytes -
             reinterpret_cast<uintptr_t>(region.data()) <
         kRegionBytes + 2 * kGuardBytes;
}

void StartCopy(void* shared, const void* global, int bytes, int source_bytes) {
  CheckShared(shared, bytes, "cp.async");
  CheckAligned(global, bytes, "cp.async");
  if (source_bytes < 0 || source_bytes > bytes) {
    Fault(absl::StrCat("cp.async of ", source_bytes, " bytes"));
  }
  if (source_bytes > 0) CheckSource(global, source_bytes, "cp.async");
  std::memset(shared, kNanByte, bytes);
  Copies& copies = CopiesOf(ThreadInBlock());
  copies.pending.push_back({shared, global, bytes, source_bytes, copies.groups});
}

void CommitCopyGroup() { ++CopiesOf(ThreadInBlock()).groups; }

void WaitForCopyGroups(int most_pending) {
  Copies& copies = CopiesOf(ThreadInBlock());
  auto copy = copies.pending.begin();
  for (; copy != copies.pending.end() && copy->group < copies.groups - most_pending; ++copy) {
    Finish(*copy);
  }
  copies.pending.erase(copies.pending.begin(), copy);
}

std::function<void()> TakeStartedCopies() {
  return [copies = std::exchange(CopiesOf(ThreadInBlock()).pending, {})] {
    std::ranges::for_each(copies, Finish);
  };
}

}  // namespace chorus::emulator
