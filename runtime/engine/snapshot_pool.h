// Keeps track of copies of a recurrent state, taken where rows branch from a shared prefix.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "parallel/range.h"
#include "runtime/engine/block_pool.h"
#include "runtime/engine/waypoint.h"

namespace chorus {

class SnapshotPool {
 public:
  struct Match {
    int32_t snapshot;
    bool ready;  // else the plan that is being made takes it, and only later ones may read it
  };

  explicit SnapshotPool(int capacity) : capacity_(capacity) {}

  // Counts a waiting row that could start from any of `path`, or stops counting it.
  void AddWaiting(std::span<const Waypoint> path);
  void RemoveWaiting(std::span<const Waypoint> path);
  // Whether a waiting row follows `path` for exactly one of these numbers of blocks, all above 0.
  bool BranchesWithin(std::span<const Waypoint> path, Range blocks) const;

  void BeginPlan() { ++plan_; }
  std::optional<Match> Find(Waypoint waypoint, PrefixId prefix) const;
  void Touch(Waypoint waypoint) { entries_.at(waypoint).used = plan_; }
  // Where this plan should save the state. A full pool gives up the longest unused snapshot that no
  // waiting row could start from, and failing that, none.
  std::optional<int32_t> Claim(Waypoint waypoint, PrefixId prefix);

  void DropAll() { entries_.clear(); }

  // Whether every snapshot is taken, and has a waiting row that could start from it.
  bool AllAwaited() const;

 private:
  struct Entry {
    int32_t snapshot;
    PrefixId prefix;
    int64_t taken;  // in which plan
    int64_t used;
  };

  int WaitingAt(Waypoint waypoint) const;

  size_t capacity_;
  int64_t plan_ = 0;
  absl::flat_hash_map<Waypoint, int> waiting_;
  absl::flat_hash_map<Waypoint, Entry> entries_;
};

}  // namespace chorus
