// Hashes that tell how far two prompts run together, before either is in the cache.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/hash/hash.h"
#include "absl/types/span.h"
#include "text/token.h"

namespace chorus {

// A hash of a prompt's tokens up to the end of a block. Hashes only steer: a block or a snapshot is
// handed out for its exact PrefixId alone.
using Waypoint = uint64_t;

// One for each whole block. Paths with different starts have nothing in common.
inline std::vector<Waypoint> WaypointsOf(std::span<const TokenId> tokens, int block_size,
                                         Waypoint start = 0) {
  std::vector<Waypoint> path;
  for (; std::ssize(tokens) >= block_size; tokens = tokens.subspan(block_size)) {
    path.push_back(absl::HashOf(path.empty() ? start : path.back(),
                                absl::MakeConstSpan(tokens.first(block_size))));
  }
  return path;
}

}  // namespace chorus
