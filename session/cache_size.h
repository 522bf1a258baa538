// Divides the memory left after loading the weights between recurrent states and the KV cache.
#pragma once

#include <optional>
#include <vector>

#include "runtime/engine/cache_layout.h"
#include "runtime/engine/executor.h"
#include "util/console.h"

namespace chorus {

struct CacheSizing {
  const Backend& backend;
  const Model& model;
  Communicator& ranks;  // the replica's; the rank with the least room decides the sizes
  bool dedicated_memory;
  std::optional<double> asked_gb;
  Console& console;
};

// The block tables for the caches of all the replica's ranks. Collective.
absl::StatusOr<CacheTables> AgreeOnTables(const std::vector<CacheNeed>& mine, Communicator& ranks,
                                          const ExecutorOptions& options);

// Sets `options.blocks`, and lowers the seats and snapshots to what fits. Collective. A rank with
// too little memory returns an error, and the other ranks then get 0 blocks.
absl::Status SizeCache(const CacheSizing& sizing, ExecutorOptions& options);

}  // namespace chorus
