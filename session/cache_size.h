// Divides the memory that the weights leave between recurrent states and the paged cache.
#pragma once

#include <optional>

#include "runtime/engine/executor.h"
#include "util/console.h"

namespace chorus {

struct CacheSizing {
  const Backend& backend;
  const Model& model;
  Communicator& ranks;  // the replica's: they differ in memory and layers, and the least decides
  bool dedicated_memory;
  std::optional<double> asked_gb;
  Console& console;
};

// Sets `options.blocks`, and lowers the seats and snapshots to those that fit. Collective. A rank
// that is short says why; the others then get no blocks.
absl::Status SizeCache(const CacheSizing& sizing, ExecutorOptions& options);

}  // namespace chorus
