#include "runtime/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>

#include "runtime/cpu/system_files.h"
#include "runtime/util/status.h"

namespace chorus::cpu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kArenaRegion = size_t{256} << 20;
constexpr size_t kCacheLine = 64;

}  // namespace

absl::StatusOr<Buffer> MapPages(size_t bytes) {
  const bool huge = bytes >= kHugePage;
  const size_t mapped = bytes + (huge ? kHugePage : 1);
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "out of memory for ", bytes >> 20,
        " MiB; lower --kv-cache-buffer-size-gb or --max-batch-tokens, or use more machines"));
  }
  void* aligned = start;
  if (huge) {
    size_t space = mapped;
    std::align(kHugePage, bytes, aligned, space);
    madvise(aligned, bytes, MADV_HUGEPAGE);  // only a hint
  }
  return Buffer({static_cast<std::byte*>(aligned), bytes},
                [start, mapped](std::byte*) { munmap(start, mapped); });
}

absl::StatusOr<Buffer> WeightArena::Allocate(size_t bytes) {
  const size_t padded = RoundUp(bytes, kCacheLine);
  if (region_ == nullptr || unused_.size() < padded) {
    ASSIGN_OR_RETURN(Buffer region, MapPages(std::max(padded, kArenaRegion)));
    region_ = std::make_shared<Buffer>(std::move(region));
    unused_ = region_->as<std::byte>();
  }
  Buffer buffer(unused_.first(bytes), [region = region_](std::byte*) {});
  unused_ = unused_.subspan(padded);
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

}  // namespace chorus::cpu
