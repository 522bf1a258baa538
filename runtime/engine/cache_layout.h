// Divides a model's caches among block tables, and lays them out in one rank's memory.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/engine/cache_tables.h"

namespace chorus {

class Backend;
struct KvCacheView;

// What matters here of one cache.
struct CacheNeed {
  auto operator<=>(const CacheNeed&) const = default;

  int window = 0;
  int slot_bytes = 0;
  int adjacent_slots = 1;  // this many lie together, whatever else is in the same memory
  // Whether its blocks may serve the rank's other caches, when it does not use them.
  bool shares_blocks = true;
};

std::vector<CacheNeed> NeedsOf(std::span<const KvCacheView> specs, const Backend& backend,
                               int block_size);

struct TableLimits {
  int block_size;
  int max_sequence_length;
  int seats;
};

// The tables for a replica whose ranks have these caches. Of those with which the longest sequence
// takes nearly the least memory, it gives the ones that leave the least of a block unused.
CacheTables ChooseTables(std::vector<std::vector<CacheNeed>> ranks, const TableLimits& limits);

// A rank's cache memory is a few lanes, each an array over all slots. Every table has the use of
// all lanes, in the blocks that it holds, and puts one cache or several side by side in each.
struct CacheLayout {
  struct Place {
    int table;
    int lane;
    int offset;  // in bytes for each slot
  };

  int64_t slot_bytes() const;

  std::vector<Place> places;    // for each cache
  std::vector<int> lane_bytes;  // of a slot
};

// `tables` are what ChooseTables gave with these needs among its ranks, or a single one.
CacheLayout LayOutCaches(std::span<const CacheNeed> needs, const CacheTables& tables,
                         int max_sequence_length);

}  // namespace chorus
