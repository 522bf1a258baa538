#include "runtime/engine/block_keeper.h"

#include <algorithm>

namespace chorus {

BlockKeeper::BlockKeeper(const Sizes& sizes)
    : seats_(sizes.seats),
      block_size_(sizes.block_size),
      longest_sequence_(sizes.tables.LongestSequence(sizes.blocks, sizes.block_size)),
      pool_(sizes.blocks, sizes.block_size,
            std::min(sizes.idle_allowance, sizes.blocks) * sizes.tables.count) {
  const CacheTables& tables = sizes.tables;
  for (int table = 0; table < tables.count; ++table) {
    const int size = tables.window_of[table];
    ++(size == 0 ? full_tables_ : windowed_tables_);
    if (size == 0) continue;
    if (windows_.empty() || windows_.back().size != size) {
      windows_.push_back(
          {size, static_cast<int>(CeilDiv(size - 1, block_size_)), tables.DeviceTable(table), 0});
    }
    ++windows_.back().tables;
  }
  if (!tables.has_id_table()) return;
  id_pool_.emplace(sizes.id_blocks, block_size_, sizes.idle_allowance);
  longest_sequence_ = std::min(longest_sequence_, sizes.id_blocks / seats_ * block_size_);
}

void BlockKeeper::FindPrefix(PrefixId root, std::span<const TokenId> tokens,
                             std::vector<BlockPool::Match>& matches) const {
  matches.clear();
  for (; std::ssize(tokens) >= block_size_; tokens = tokens.subspan(block_size_)) {
    const auto match = first_pool().Find(matches.empty() ? root : matches.back().prefix,
                                         tokens.first(block_size_));
    if (!match) break;
    matches.push_back(*match);
  }
}

size_t BlockKeeper::MostWithWindows(Matches matches) const {
  int64_t count = std::ssize(matches);
  for (int64_t before = -1; count != before;) {
    before = count;
    for (const Window& window : windows_) {
      for (int64_t index = count - 1; index >= 0 && index >= count - window.reach; --index) {
        if (pool_.FindInWindow(matches[index].prefix, window.size) == BlockPool::kNone)
          count = index;
      }
    }
  }
  return count;
}

int64_t BlockKeeper::NeededToStart(Matches matches, int32_t known, int32_t chunk) const {
  const int64_t new_blocks = CeilDiv(known, block_size_) - std::ssize(matches);
  const int64_t idle = std::ranges::count_if(
      matches, [&](const BlockPool::Match& match) { return !first_pool().in_use(match.block); });
  int64_t needed = (new_blocks + idle) * full_tables_;
  for (const Window& window : windows_) {
    const int64_t idle_in_window = std::ranges::count_if(
        matches.last(std::min<size_t>(matches.size(), window.reach)), [&](const auto& match) {
          return !pool_.in_use(pool_.FindInWindow(match.prefix, window.size));
        });
    needed += window.tables *
              std::min(new_blocks + idle_in_window, window.reach + CeilDiv(chunk, block_size_));
  }
  return needed;
}

void BlockKeeper::Start(HeldBlocks& held, int32_t seat, PrefixId root, Matches matches,
                        int32_t known, StepPlan& plan) {
  const auto cached = static_cast<int32_t>(matches.size());
  held.published = held.passed = cached;
  held.prefix = matches.empty() ? root : matches.back().prefix;
  // All that was found is retained before anything is allocated, which could evict it.
  for (const Window& window : windows_) {
    HeldBlocks::InWindow& mine = held.windows.emplace_back();
    mine.first = std::max(cached - window.reach, 0);
    mine.bundles.resize(mine.first, BlockPool::kNone);
    for (int32_t index = mine.first; index < cached; ++index) {
      mine.bundles.push_back(pool_.FindInWindow(matches[index].prefix, window.size));
      pool_.Retain(mine.bundles.back());
      Tell(pool_, mine.bundles.back(), window.first_table, seat, index, plan);
    }
  }
  for (const BlockPool::Match& match : matches) {
    first_pool().Retain(match.block);
    AddToFirst(held, seat, match.block, plan);
  }
  while (std::ssize(held.blocks) * block_size_ < known)
    AddToFirst(held, seat, first_pool().Allocate(std::max(full_tables_, 1)), plan);
  held.covered = has_windows() ? cached : static_cast<int32_t>(held.blocks.size());
}

bool BlockKeeper::CanGrow(const HeldBlocks& held, int64_t spare_blocks) const {
  const int needed = windowed_tables_ + (held.covered < std::ssize(held.blocks) ? 0 : full_tables_);
  return needed + spare_blocks <= available();
}

int32_t BlockKeeper::Grow(HeldBlocks& held, int32_t seat, int32_t positions, int64_t spare_blocks,
                          StepPlan& plan) {
  for (; int64_t{held.covered} * block_size_ < positions; ++held.covered) {
    if (!CanGrow(held, spare_blocks)) return held.covered * block_size_;
    if (held.covered == std::ssize(held.blocks))
      AddToFirst(held, seat, first_pool().Allocate(std::max(full_tables_, 1)), plan);
    for (size_t i = 0; i < windows_.size(); ++i) {
      const BlockId bundle = pool_.Allocate(windows_[i].tables);
      held.windows[i].bundles.push_back(bundle);
      Tell(pool_, bundle, windows_[i].first_table, seat, held.covered, plan);
    }
  }
  return positions;
}

void BlockKeeper::AddToFirst(HeldBlocks& held, int32_t seat, BlockId bundle, StepPlan& plan) {
  Tell(first_pool(), bundle, 0, seat, static_cast<int32_t>(held.blocks.size()), plan);
  held.blocks.push_back(bundle);
}

void BlockKeeper::Tell(const BlockPool& pool, BlockId bundle, int first_table, int32_t seat,
                       int32_t index, StepPlan& plan) const {
  int table = first_table;
  for (BlockId block = bundle; block != BlockPool::kNone; block = pool.Next(block))
    plan.block_updates.push_back({TableRow(table++, seat, seats_), index, block});
}

void BlockKeeper::Publish(HeldBlocks& held, std::span<const TokenId> tokens) {
  for (int32_t& index = held.published; (index + int64_t{1}) * block_size_ <= std::ssize(tokens);
       ++index) {
    held.prefix = first_pool().Publish(held.blocks[index], held.prefix,
                                       tokens.subspan(int64_t{index} * block_size_, block_size_));
    for (size_t i = 0; i < windows_.size(); ++i) {
      // A short window may pass a block before the host has seen its tokens.
      if (index < held.windows[i].first) continue;
      pool_.PublishInWindow(held.windows[i].bundles[index], held.prefix, windows_[i].size);
    }
  }
}

// It keeps the window of the block's first token, from which a later turn of a chat would go on.
void BlockKeeper::ReleasePassed(HeldBlocks& held, int32_t position, Spare spare) {
  if (position / block_size_ <= held.passed) return;
  held.passed = position / block_size_;
  for (size_t i = 0; i < windows_.size(); ++i) {
    auto& [first, bundles] = held.windows[i];
    for (; first < held.passed - windows_[i].reach; ++first)
      ReleaseInWindow(windows_[i], bundles[first], first, spare);
  }
}

// Last block first, so that a prefix is evicted from its end.
void BlockKeeper::ReleaseAll(HeldBlocks& held, Spare spare) {
  for (auto index = static_cast<int32_t>(held.blocks.size()) - 1; index >= 0; --index) {
    for (size_t i = 0; i < windows_.size(); ++i) {
      const auto& [first, bundles] = held.windows[i];
      if (index >= first && index < held.covered)
        ReleaseInWindow(windows_[i], bundles[index], index, spare);
    }
    first_pool().Release(held.blocks[index]);
  }
  held = {};
}

void BlockKeeper::ReleaseInWindow(const Window& window, BlockId bundle, int32_t index,
                                  Spare spare) {
  pool_.Release(bundle, spare(Range{0, window.reach} + (index + 1)));
}

void BlockKeeper::Unpublish() {
  pool_.Unpublish();
  if (id_pool_) id_pool_->Unpublish();
}

}  // namespace chorus
