#include "runtime/engine/snapshot_pool.h"

#include <algorithm>

namespace chorus {

void SnapshotPool::AddWaiting(std::span<const Waypoint> path) {
  for (const Waypoint waypoint : path) ++waiting_[waypoint];
}

void SnapshotPool::RemoveWaiting(std::span<const Waypoint> path) {
  for (const Waypoint waypoint : path) {
    if (--waiting_[waypoint] == 0) waiting_.erase(waypoint);
  }
}

int SnapshotPool::WaitingAt(Waypoint waypoint) const {
  const auto found = waiting_.find(waypoint);
  return found == waiting_.end() ? 0 : found->second;
}

bool SnapshotPool::BranchesWithin(std::span<const Waypoint> path, Range blocks) const {
  const auto following_for = [&](int64_t count) {
    return count <= std::ssize(path) ? WaitingAt(path[count - 1]) : 0;
  };
  return following_for(blocks.begin) > following_for(blocks.end);
}

std::optional<SnapshotPool::Match> SnapshotPool::Find(Waypoint waypoint, PrefixId prefix) const {
  const auto found = entries_.find(waypoint);
  if (found == entries_.end() || found->second.prefix != prefix) return std::nullopt;
  return Match{found->second.snapshot, found->second.taken < plan_};
}

bool SnapshotPool::AllAwaited() const {
  return entries_.size() == capacity_ && std::ranges::all_of(entries_, [&](const auto& entry) {
           return waiting_.contains(entry.first);
         });
}

std::optional<int32_t> SnapshotPool::Claim(Waypoint waypoint, PrefixId prefix) {
  auto old = entries_.find(waypoint);
  if (old == entries_.end() && entries_.size() == capacity_) {
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (waiting_.contains(entry->first)) continue;
      if (old == entries_.end() || entry->second.used < old->second.used) old = entry;
    }
    if (old == entries_.end()) return std::nullopt;
  }
  auto snapshot = static_cast<int32_t>(entries_.size());
  if (old != entries_.end()) snapshot = entries_.extract(old).mapped().snapshot;
  entries_[waypoint] = {snapshot, prefix, plan_, plan_};
  return snapshot;
}

}  // namespace chorus
