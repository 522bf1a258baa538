// Barriers in shared memory, and those of warp groups. Their state is kept outside, by address.
#include "tests/emulator/device/barriers.h"

#include <map>
#include <utility>
#include <vector>

#include "tests/emulator/device/grid.h"
#include "tests/emulator/device/shared_memory.h"
#include "tests/emulator/device/tile_engines.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator {
namespace {

constexpr int kGroupThreads = 4 * kLanes;

struct Phases {
  int arrivals = 0;  // that each needs
  int arrived = 0;
  int missing_bytes = 0;
  int parity = 0;
  std::vector<std::function<void()>> copies;
};

struct Barriers {
  std::map<const void*, Phases> in_memory;
  std::array<int, kMostThreads / kGroupThreads> group_arrivals{};
};

Barriers& AllBarriers() {
  static auto* const barriers = new Barriers;
  return *barriers;
}

Phases& PhasesAt(const void* barrier) {
  const auto found = AllBarriers().in_memory.find(barrier);
  if (found == AllBarriers().in_memory.end()) Fault("a barrier is used before it is started");
  return found->second;
}

void WakeIfComplete(const Phases& phases) {
  if (phases.arrived == phases.arrivals) WakeSleepers();
}

// As late as can be, so that a thread which doesn't wait finds no data.
void EndPhaseIfComplete(Phases& phases) {
  if (phases.arrived < phases.arrivals || phases.missing_bytes != 0) return;
  for (const auto& copy : std::exchange(phases.copies, {})) copy();
  phases.arrived = 0;
  phases.parity ^= 1;
}

}  // namespace

void ResetBarriers() { AllBarriers() = {}; }

void StartBarrier(void* barrier, int arrivals) {
  CheckShared(barrier, sizeof(uint64_t), "mbarrier.init");
  AllBarriers().in_memory[barrier] = {.arrivals = arrivals};
}

void Arrive(void* barrier, int expected_bytes) {
  Phases& phases = PhasesAt(barrier);
  if (phases.arrived == phases.arrivals)
    Fault("a barrier gets an arrival before any thread has seen its last phase end");
  ++phases.arrived;
  phases.missing_bytes += expected_bytes;
  WakeIfComplete(phases);
}

void CopyAtEndOfPhase(void* barrier, int bytes, std::function<void()> copy) {
  Phases& phases = PhasesAt(barrier);
  phases.missing_bytes -= bytes;
  phases.copies.push_back(std::move(copy));
  WakeIfComplete(phases);
}

void ArriveAfterCopies(void* barrier) {
  CopyAtEndOfPhase(barrier, 0, TakeStartedCopies());
  Arrive(barrier, 0);
}

void AwaitPhase(void* barrier, int parity) {
  Phases& phases = PhasesAt(barrier);
  while (phases.parity == parity) {
    EndPhaseIfComplete(phases);
    if (phases.parity == parity) Sleep();
  }
}

void MeetWarpGroup() {
  int& arrivals = AllBarriers().group_arrivals[ThreadInBlock() / kGroupThreads];
  const int all = (arrivals / kGroupThreads + 1) * kGroupThreads;
  if (++arrivals == all) WakeSleepers();
  while (arrivals < all) Sleep();
}

}  // namespace chorus::emulator
