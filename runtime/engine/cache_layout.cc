#include "runtime/engine/cache_layout.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "runtime/backend.h"

namespace chorus {
namespace {

constexpr int kAnyWindow = INT32_MAX;
constexpr int kStrideAlignment = 16;  // see KvCacheView::slot_stride

// A cache that is to go into a bin, which is a table or a lane.
struct CacheToPack {
  size_t rank;
  size_t index;  // among the rank's caches
  int window;    // kAnyWindow for all positions
  int64_t bytes;
  int bin = 0;
  int64_t offset = 0;
};

struct Packing {
  int64_t fullest = 0;             // of any bin on any rank
  int64_t next_limit = INT64_MAX;  // the least that would change anything
};

void AddCaches(size_t rank, std::span<const CacheNeed> needs, int max_sequence_length,
               std::vector<CacheToPack>& caches) {
  for (size_t i = 0; i < needs.size(); ++i) {
    const int window = needs[i].window;
    caches.push_back({rank, i, window > 0 && window < max_sequence_length ? window : kAnyWindow,
                      RoundUp(needs[i].slot_bytes, kStrideAlignment)});
  }
}

void SortForPacking(std::vector<CacheToPack>& caches) {
  std::ranges::stable_sort(caches, std::greater(), [](const CacheToPack& cache) {
    return std::tuple(cache.window, cache.bytes);
  });
}

int64_t WidestOf(std::span<const CacheToPack> caches) {
  return std::ranges::max(caches, {}, &CacheToPack::bytes).bytes;
}

// Puts each cache into the first bin that has room and whose window is long enough, or else into
// a new one. A bin holds `limit` bytes on each rank.
Packing PackCaches(std::span<CacheToPack> caches, size_t ranks, int64_t limit,
                   std::vector<int>& windows) {
  Packing packing;
  std::vector<int64_t> fills(windows.size() * ranks);  // [bin, rank]
  for (CacheToPack& cache : caches) {
    size_t bin = 0;
    for (; bin < windows.size(); ++bin) {
      if (windows[bin] < cache.window) continue;
      const int64_t fill = fills[bin * ranks + cache.rank] + cache.bytes;
      if (fill <= limit) break;
      packing.next_limit = std::min(packing.next_limit, fill);
    }
    if (bin == windows.size()) {
      windows.push_back(cache.window);
      fills.resize(fills.size() + ranks);
    }
    int64_t& fill = fills[bin * ranks + cache.rank];
    cache.bin = static_cast<int>(bin);
    cache.offset = fill;
    fill += cache.bytes;
    packing.fullest = std::max(packing.fullest, fill);
  }
  // Caches of many sizes have too many sums to try them all.
  packing.next_limit = std::max(packing.next_limit, limit + limit / 256);
  return packing;
}

// Spreads the caches over the tables so that the fullest has little. Gives its bytes.
int64_t AssignTables(std::span<CacheToPack> caches, const CacheTables& tables) {
  for (int64_t limit = WidestOf(caches);;) {
    std::vector<int> windows;
    for (const int window : tables.windows()) windows.push_back(window > 0 ? window : kAnyWindow);
    const Packing packing = PackCaches(caches, 1, limit, windows);
    if (std::ssize(windows) == tables.count) return packing.fullest;
    limit = packing.next_limit;
  }
}

CacheLayout AssignLanes(std::span<const CacheToPack> caches, int tables, int64_t lane_limit) {
  // Here each table takes the part of a rank: it has room of its own in every bin.
  std::vector<CacheToPack> in_lanes;
  for (const CacheToPack& cache : caches)
    in_lanes.push_back({static_cast<size_t>(cache.bin), cache.index, kAnyWindow, cache.bytes});
  SortForPacking(in_lanes);
  std::vector<int> lanes;
  PackCaches(in_lanes, tables, lane_limit, lanes);

  CacheLayout layout{std::vector<CacheLayout::Place>(caches.size()),
                     std::vector<int>(lanes.size())};
  for (const CacheToPack& cache : in_lanes) {
    layout.places[cache.index] = {static_cast<int>(cache.rank), cache.bin,
                                  static_cast<int>(cache.offset)};
    int& width = layout.lane_bytes[cache.bin];
    width = std::max(width, static_cast<int>(cache.offset + cache.bytes));
  }
  return layout;
}

}  // namespace

std::vector<CacheNeed> NeedsOf(std::span<const KvCacheView> specs, const Backend& backend,
                               int block_size) {
  constexpr int64_t kMeasuredSlots = 4096;  // enough to hide a back end's rounding
  std::vector<CacheNeed> needs;
  for (const KvCacheView& spec : specs) {
    const auto bytes =
        static_cast<int>(backend.KvCacheBytes(spec, kMeasuredSlots) / kMeasuredSlots);
    // A back end rounds one slot up to a tile.
    const int tile = bytes == 0 ? 1 : static_cast<int>(backend.KvCacheBytes(spec, 1) / bytes);
    needs.push_back({spec.window, bytes, spec.whole_blocks ? block_size : tile});
  }
  const auto shape_of = [](const KvCacheView& spec) {
    return std::tuple(spec.dtype, spec.heads, spec.head_dim, spec.value_dim, spec.kind, spec.code);
  };
  for (size_t i = 0; i < needs.size(); ++i) {
    // A tile that holds parts of two blocks must have one layout.
    const bool splits_tiles = block_size % needs[i].adjacent_slots != 0;
    needs[i].shares_blocks = needs[i].adjacent_slots == needs[0].adjacent_slots &&
                             (!splits_tiles || shape_of(specs[i]) == shape_of(specs[0]));
  }
  return needs;
}

CacheTables ChooseTables(std::vector<std::vector<CacheNeed>> ranks, const TableLimits& limits) {
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
  std::vector<CacheToPack> caches;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (!std::ranges::all_of(ranks[rank], &CacheNeed::shares_blocks)) return {};
    AddCaches(rank, ranks[rank], limits.max_sequence_length, caches);
  }
  if (std::ranges::all_of(caches, [](const auto& cache) { return cache.window == kAnyWindow; }))
    return {};
  SortForPacking(caches);
  // A table of ids has room for all that the seats may hold, and its slots are numbered in 32 bits.
  const bool ids_fit =
      limits.seats * RoundUp(limits.max_sequence_length, limits.block_size) <= INT32_MAX / 2;

  struct Candidate {
    CacheTables tables;
    int64_t short_bytes;  // of a position within all windows
    int64_t long_bytes;   // in proportion to what the longest sequence takes
  };
  std::vector<Candidate> candidates;
  for (int64_t limit = WidestOf(caches); limit < INT64_MAX;) {
    std::vector<int> windows;
    if (!ids_fit) windows.push_back(kAnyWindow);
    const Packing packing = PackCaches(caches, ranks.size(), limit, windows);
    limit = packing.next_limit;
    if (windows.size() > CacheTables::kMost) continue;
    CacheTables tables{.count = static_cast<int>(windows.size())};
    std::ranges::replace_copy(windows, tables.window_of.begin(), kAnyWindow, 0);
    candidates.push_back(
        {tables, packing.fullest * tables.count,
         packing.fullest * tables.BlocksFor(limits.max_sequence_length, limits.block_size)});
  }
  const int64_t least = std::ranges::min(candidates, {}, &Candidate::long_bytes).long_bytes;
  std::erase_if(candidates,
                [&](const Candidate& one) { return one.long_bytes > least + least / 4; });
  // Each table costs the scheduler time, and the device memory.
  return std::ranges::min(
             candidates, {},
             [](const Candidate& one) { return std::tuple(one.short_bytes, one.tables.count); })
      .tables;
}

int64_t CacheLayout::slot_bytes() const {
  return std::reduce(lane_bytes.begin(), lane_bytes.end(), int64_t{0});
}

CacheLayout LayOutCaches(std::span<const CacheNeed> needs, const CacheTables& tables,
                         int max_sequence_length) {
  if (tables.count == 1 || needs.empty()) {
    CacheLayout layout;
    for (const CacheNeed& need : needs) {
      layout.places.push_back({0, static_cast<int>(layout.lane_bytes.size()), 0});
      layout.lane_bytes.push_back(need.slot_bytes);
    }
    return layout;
  }
  std::vector<CacheToPack> caches;
  AddCaches(0, needs, max_sequence_length, caches);
  SortForPacking(caches);
  const int64_t fullest = AssignTables(caches, tables);
  // Narrow lanes keep a layer's keys close together. A single wide one wastes nothing.
  for (int64_t limit = WidestOf(caches);; limit *= 2) {
    CacheLayout layout = AssignLanes(caches, tables.count, limit);
    if (layout.slot_bytes() <= fullest + fullest / 256) return layout;
  }
}

}  // namespace chorus
