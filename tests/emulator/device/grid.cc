#include "tests/emulator/device/grid.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "absl/debugging/symbolize.h"
#include "absl/strings/str_format.h"
#include "tests/emulator/device/fiber.h"
#include "tests/emulator/device/shared_memory.h"
#include "tests/emulator/device/tile_engines.h"
#include "tests/emulator/host/call.h"
#include "tests/emulator/memory.h"
#include "tests/emulator/settings.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator {

Position position;

namespace {

// A linear congruential generator: one number is drawn at every switch, so it must be cheap.
class Order {
 public:
  explicit Order(uint64_t seed) : state_(seed * 0x9E3779B97F4A7C15) {}

  uint32_t Below(uint32_t limit) {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return (state_ >> 32) * limit >> 32;
  }

  int AnySetBit(uint32_t bits) {
    const int start = Below(32);
    return (start + std::countr_zero(std::rotr(bits, start))) % 32;
  }

 private:
  uint64_t state_;
};

struct Thread {
  Fiber fiber;
  uint3 index;
};

struct Warp {
  // Sets of lanes.
  uint32_t live;
  uint32_t ready;
  uint32_t meeting;
  uint32_t asleep;
  // What the lanes in `meeting` passed to MeetWarp.
  LaneRequests requests;
  std::array<uint32_t, kLanes> masks;
  std::array<WarpOperation, kLanes> operations;
  std::array<Site, kLanes> sites;
};

struct Block {
  const Kernel* kernel = nullptr;
  Order order{0};
  Fiber host;
  std::array<Thread, kMostThreads> threads;
  int fibers_made = 0;
  std::array<Warp, kMostThreads / kLanes> warps;
  int warp_count = 0;
  int live_threads = 0;
  // -1 while the host's stack runs.
  int running = -1;
  // Otherwise a warp runs until it reaches a barrier, as far ahead of the others as it can get.
  bool interleave_warps = false;

  BarrierVotes arrived{};
  BarrierVotes released{};
  Site barrier_site;
};

Block block;

bool SameSite(const Site& a, const Site& b) {
  return a.line() == b.line() && a.column() == b.column() &&
         (a.file_name() == b.file_name() || std::strcmp(a.file_name(), b.file_name()) == 0);
}

std::string Describe(const Site& site) {
  return absl::StrFormat("%s:%d", site.file_name(), site.line());
}

uint3 Coordinates(uint64_t index, dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

// __syncthreads alone cannot hang, as threads that exit count as arrived.
[[noreturn]] void ReportDeadlock() {
  block.running = -1;
  if (std::ranges::any_of(block.warps, &Warp::asleep))
    Fault("a thread waits for a barrier's phase, or for its warp group, for ever");
  const auto warp = std::ranges::find_if(block.warps, [](const Warp& w) { return w.meeting != 0; });
  const int lane = std::countr_zero(warp->meeting);
  const uint32_t exited = warp->masks[lane] & ~warp->live;
  Fault(absl::StrFormat("the warp operation at %s never completes: in warp %d, %s",
                        Describe(warp->sites[lane]), warp - block.warps.begin(),
                        exited != 0 ? absl::StrFormat("lanes %#010x have exited", exited)
                                    : "some lanes wait elsewhere"));
}

// Prefers the lanes of `warp`, unless that is -1. Returns -1 when all threads have exited.
int NextThread(int warp) {
  if (warp < 0 || block.warps[warp].ready == 0) {
    uint32_t ready_warps = 0;
    for (int i = 0; i < block.warp_count; ++i) {
      ready_warps |= uint32_t{block.warps[i].ready != 0} << i;
    }
    if (ready_warps == 0) {
      if (block.live_threads > 0) ReportDeadlock();
      return -1;
    }
    for (int skip = block.order.Below(std::popcount(ready_warps)); skip > 0; --skip) {
      ready_warps &= ready_warps - 1;
    }
    warp = std::countr_zero(ready_warps);
  }
  const int lane = block.order.AnySetBit(block.warps[warp].ready);
  block.warps[warp].ready &= ~(1U << lane);
  return warp * kLanes + lane;
}

Fiber& FiberOf(int thread) { return thread < 0 ? block.host : block.threads[thread].fiber; }

void Yield(int preferred_warp) {
  const int self = block.running;
  const int next = NextThread(preferred_warp);
  if (next == self) return;
  block.running = next;
  if (next >= 0) position.thread = block.threads[next].index;
  FiberOf(self).SwitchTo(FiberOf(next));
}

// Yields after the running thread has arrived at the barrier or exited.
void YieldAtBarrier() {
  if (block.arrived.threads < block.live_threads) return Yield(block.running / kLanes);
  block.released = block.arrived;
  block.arrived = {};
  for (int i = 0; i < block.warp_count; ++i) block.warps[i].ready = block.warps[i].live;
  Yield(-1);
}

// A fiber serves the same thread of every block.
[[noreturn]] void ThreadMain() {
  const int self = block.running;
  FiberOf(self).Arrive();
  while (true) {
    block.kernel->thread_body();
    block.warps[self / kLanes].live &= ~(1U << self % kLanes);
    --block.live_threads;
    YieldAtBarrier();
  }
}

void RunBlock(int threads) {
  ResetSharedMemory(threads);
  ResetBarriers();
  block.live_threads = threads;
  block.warp_count = (threads + kLanes - 1) / kLanes;
  block.interleave_warps = block.order.Below(4) == 0;
  for (int i = 0; i < block.warp_count; ++i) {
    Warp& warp = block.warps[i];
    warp.live = warp.ready = kAllLanes >> (kLanes - std::min(kLanes, threads - i * kLanes));
  }
  Yield(-1);
  CheckProductsHaveEnded();
}

// Whether all the lanes in `mask` have come to the operation that `lane` has.
bool AllMet(const Warp& warp, uint32_t mask, int lane) {
  if ((warp.meeting & mask) != mask) return false;
  for (uint32_t rest = mask; rest != 0; rest &= rest - 1) {
    const int other = std::countr_zero(rest);
    // That lane may still come here from a meeting of other lanes.
    if (warp.masks[other] != mask) return false;
    if (warp.operations[other] != warp.operations[lane] ||
        !SameSite(warp.sites[other], warp.sites[lane])) {
      Fault(absl::StrFormat("lanes of a warp have diverged, to the warp operations at %s and %s",
                            Describe(warp.sites[other]), Describe(warp.sites[lane])));
    }
  }
  return true;
}

}  // namespace

void RunGrid(const Kernel& kernel, dim3 grid_size, dim3 block_size, size_t shared_bytes) {
  if (block.fibers_made == 0) block.order = Order(GetSettings().seed);
  const int threads = block_size.x * block_size.y * block_size.z;
  for (; block.fibers_made < threads; ++block.fibers_made) {
    block.threads[block.fibers_made].fiber = Fiber(ThreadMain);
  }
  for (int i = 0; i < threads; ++i) block.threads[i].index = Coordinates(i, block_size);
  block.kernel = &kernel;
  position.grid_size = grid_size;
  position.block_size = block_size;
  ResizeSharedMemory(shared_bytes);

  std::vector<uint64_t> waiting(uint64_t{grid_size.x} * grid_size.y * grid_size.z);
  std::iota(waiting.begin(), waiting.end(), 0);
  while (!waiting.empty()) {
    std::swap(waiting[block.order.Below(waiting.size())], waiting.back());
    position.block = Coordinates(waiting.back(), grid_size);
    waiting.pop_back();
    RunBlock(threads);
  }
  CheckSharedRedZones();
  CheckRedZones("a kernel");
  block.kernel = nullptr;
}

BarrierVotes SyncBlock(bool vote, Site site) {
  if (block.arrived.threads++ == 0) block.barrier_site = site;
  if (!SameSite(block.barrier_site, site)) {
    Fault(absl::StrFormat("threads wait at different barriers, %s and %s",
                          Describe(block.barrier_site), Describe(site)));
  }
  block.arrived.yes += vote;
  YieldAtBarrier();
  return block.released;
}

void MeetWarp(uint32_t mask, void* request, WarpOperation operation, Site site) {
  ++work_count;
  const unsigned self = block.running;
  const int lane = self % kLanes;
  Warp& warp = block.warps[self / kLanes];
  if ((mask >> lane & 1) == 0) {
    Fault(absl::StrFormat("the mask of the warp operation at %s leaves out its caller",
                          Describe(site)));
  }
  warp.meeting |= 1U << lane;
  warp.requests[lane] = request;
  warp.masks[lane] = mask;
  warp.operations[lane] = operation;
  warp.sites[lane] = site;
  bool change_warp = false;
  if (AllMet(warp, mask, lane)) {
    operation(warp.requests, mask);
    warp.meeting &= ~mask;
    warp.ready |= mask;
    change_warp = block.interleave_warps && block.order.Below(8) == 0;
  }
  Yield(change_warp ? -1 : static_cast<int>(self / kLanes));
}

void Sleep() {
  block.warps[block.running / kLanes].asleep |= 1U << block.running % kLanes;
  Yield(block.running / kLanes);
}

void WakeSleepers() {
  for (Warp& warp : std::span(block.warps).first(block.warp_count))
    warp.ready |= std::exchange(warp.asleep, 0);
}

bool InKernel() { return block.running >= 0; }

int ThreadInBlock() { return block.running; }

std::string KernelName(const void* function) {
  std::array<char, 512> name{};
  if (absl::Symbolize(function, name.data(), name.size())) return name.data();
  return absl::StrFormat("%p", function);
}

std::string DescribeRunningKernel() {
  if (block.kernel == nullptr) return "";
  std::string text = ", in " + KernelName(block.kernel->function);
  if (InKernel()) {
    const auto& [thread, index, block_size, grid_size] = position;
    absl::StrAppendFormat(&text, ", block (%d, %d, %d), thread (%d, %d, %d)", index.x, index.y,
                          index.z, thread.x, thread.y, thread.z);
  }
  return text;
}

}  // namespace chorus::emulator
