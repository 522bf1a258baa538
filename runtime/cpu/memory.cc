#include "runtime/cpu/memory.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

#include "runtime/cpu/system_files.h"
#include "util/status.h"

namespace chorus::cpu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kArenaRegion = size_t{256} << 20;
constexpr size_t kCacheLine = 64;
constexpr size_t kSmallPagedBytes = size_t{8} << 20;
constexpr size_t kTouchAhead = size_t{16} << 20;

absl::StatusOr<Buffer> Map(size_t bytes, size_t huge_from) {
  const size_t mapped = bytes + kHugePage;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "out of memory for ", bytes >> 20,
        " MiB; lower --kv-cache-buffer-size-gb or --max-batch-tokens, or use more machines"));
  }
  void* aligned = start;
  size_t space = mapped;
  auto* data = static_cast<std::byte*>(std::align(kHugePage, bytes, aligned, space));
  // Only hints.
  madvise(data, std::min(bytes, huge_from), MADV_NOHUGEPAGE);
  if (bytes > huge_from) madvise(data + huge_from, bytes - huge_from, MADV_HUGEPAGE);
  return Buffer({data, bytes}, [start, mapped](std::byte*) { munmap(start, mapped); });
}

}  // namespace

absl::StatusOr<Buffer> MapPages(size_t bytes) { return Map(bytes, kSmallPagedBytes); }

absl::StatusOr<Buffer> WeightArena::Allocate(size_t bytes) {
  const size_t padded = RoundUp(bytes, kCacheLine);
  if (region_ == nullptr || used_ + padded > region_->as<std::byte>().size()) {
    ASSIGN_OR_RETURN(Buffer region, Map(std::max(padded, kArenaRegion), /*huge_from=*/0));
    region_ = std::make_shared<Buffer>(std::move(region));
    used_ = touched_ = 0;
  }
  const std::span<std::byte> region = region_->as<std::byte>();
  Buffer buffer(region.subspan(used_, bytes), [keep = region_](std::byte*) {});
  used_ += padded;

  // Getting pages is most of the time that loading takes. Threads that pack one matrix would all
  // wait for the same page, so they first fetch different ones.
  if (used_ > touched_) {
    const size_t end = std::min<size_t>(RoundUp(used_, kTouchAhead), region.size());
    pool_.Run(CeilDiv(end - touched_, kHugePage),
              [&](int64_t page, int) { region[touched_ + page * kHugePage] = std::byte{0}; });
    touched_ = end;
  }
  return buffer;
}

int64_t AvailableMemoryBytes() {
  constexpr int64_t kUnknownKiB = int64_t{4} << 20;
  int64_t available = ReadSystemNumber("/proc/meminfo", "MemAvailable:").value_or(kUnknownKiB)
                      << 10;
  for (const std::filesystem::path& group : ControlGroupFolders("memory")) {
    // Version 2's names, then version 1's. Cached file pages can be reclaimed, so they don't count.
    auto limit = ReadSystemNumber(group / "memory.max");
    auto used = ReadSystemNumber(group / "memory.stat", "anon");
    if (!limit) limit = ReadSystemNumber(group / "memory.limit_in_bytes");
    if (!used) used = ReadSystemNumber(group / "memory.stat", "total_rss");
    if (limit) available = std::min(available, *limit - used.value_or(0));
  }
  return std::max<int64_t>(available, 0);
}

int64_t AvailableAddressSpace() {
  int64_t available = INT64_MAX;
  for (const auto& [resource, label] :
       {std::pair{RLIMIT_AS, "VmSize:"}, {RLIMIT_DATA, "VmData:"}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) continue;
    const int64_t used = ReadSystemNumber("/proc/self/status", label).value_or(0) << 10;
    available = std::min(available, static_cast<int64_t>(limit.rlim_cur) - used);
  }
  return std::max<int64_t>(available, 0);
}

}  // namespace chorus::cpu
