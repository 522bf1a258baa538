#include "runtime/cpu/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>

#include "parallel/range.h"
#include "runtime/cpu/system_files.h"
#include "util/status.h"

namespace chorus::cpu {
namespace {

// Physical cores, each named by its first hardware thread: a second one adds no FMA units.
using CoreSet = std::bitset<CPU_SETSIZE>;

CoreSet Cores(const cpu_set_t* allowed) {
  CoreSet cores;
  const int count = std::min<int>(sysconf(_SC_NPROCESSORS_CONF), CPU_SETSIZE);
  for (int cpu = 0; cpu < count; ++cpu) {
    if (allowed != nullptr && !CPU_ISSET(cpu, allowed)) continue;
    const auto first = ReadSystemNumber(
        absl::StrCat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
    cores.set(std::clamp<int64_t>(first.value_or(cpu), 0, cpu));
  }
  return cores;
}

int64_t QuotaInCores() {
  int64_t cores = CPU_SETSIZE;
  for (const std::filesystem::path& group : ControlGroupFolders("cpu")) {
    auto quota = ReadSystemNumber(group / "cpu.max");
    auto period = ReadSystemNumber(group / "cpu.max", "", 1);
    if (!quota) quota = ReadSystemNumber(group / "cpu.cfs_quota_us");
    if (!period) period = ReadSystemNumber(group / "cpu.cfs_period_us");
    if (quota > 0 && period > 0) cores = std::min(cores, CeilDiv(*quota, *period));
  }
  return cores;
}

}  // namespace

absl::StatusOr<CoreShare> ShareCores(Communicator& node) {
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  const CoreSet mine = Cores(known ? &allowed : nullptr);
  ASSIGN_OR_RETURN(const std::vector<CoreSet> ranks, AllGatherValue(node, mine));
  const int64_t sharers =
      std::ranges::count_if(ranks, [&](const CoreSet& theirs) { return (mine & theirs).any(); });
  const int64_t share =
      std::min<int64_t>(mine.count() / std::max<int64_t>(sharers, 1), QuotaInCores() / node.size());
  return CoreShare{
      .threads = static_cast<int>(std::max<int64_t>(share, 1)),
      .bound_to_one_core = mine.count() == 1 && Cores(nullptr).count() >= 2 * ranks.size()};
}

}  // namespace chorus::cpu
