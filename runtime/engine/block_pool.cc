#include "runtime/engine/block_pool.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "absl/types/span.h"

namespace chorus {

BlockPool::BlockPool(int64_t blocks, int block_size, int64_t idle_allowance)
    : capacity_(blocks), block_size_(block_size), idle_allowance_(idle_allowance) {}

uint64_t BlockPool::Key(PrefixId prefix, std::span<const TokenId> tokens) {
  return absl::HashOf(prefix, absl::MakeConstSpan(tokens));
}

std::span<const TokenId> BlockPool::TokensOf(BlockId block) const {
  return std::span(tokens_).subspan(int64_t{block} * block_size_, block_size_);
}

BlockId BlockPool::Allocate(int blocks) {
  BlockId first = kNone;
  for (int i = 0; i < blocks; ++i) {
    const BlockId block = TakeBlock();
    blocks_[block] = {.next = std::exchange(first, block)};
  }
  blocks_[first].size = blocks;
  blocks_[first].users = 1;
  in_use_ += blocks;
  idle_allowance_ = std::max(idle_allowance_, in_use_);
  return first;
}

BlockId BlockPool::TakeBlock() {
  if (free_.empty() && std::ssize(blocks_) < capacity_ && idle_ <= idle_allowance_) {
    blocks_.emplace_back();
    tokens_.resize(blocks_.size() * block_size_);
    return static_cast<BlockId>(blocks_.size() - 1);
  }
  if (free_.empty()) EvictOne();
  const BlockId block = free_.back();
  free_.pop_back();
  return block;
}

void BlockPool::Free(BlockId bundle) {
  for (BlockId block = bundle; block != kNone; block = Next(block)) free_.push_back(block);
}

void BlockPool::EvictOne() {
  const BlockId bundle = usual_.oldest != kNone ? usual_.oldest : spared_.oldest;
  RemoveFromIdle(bundle);
  if (const Block& entry = blocks_[bundle]; entry.window > 0) {
    published_in_windows_.erase({entry.prefix, entry.window});
  } else {
    published_.erase(Key(entry.parent, TokensOf(bundle)));
  }
  Free(bundle);
}

void BlockPool::Retain(BlockId bundle) {
  if (blocks_[bundle].users++ > 0) return;
  RemoveFromIdle(bundle);
  in_use_ += blocks_[bundle].size;
}

void BlockPool::Release(BlockId bundle, std::optional<int64_t> spared_until) {
  Block& entry = blocks_[bundle];
  if (--entry.users > 0) return;
  in_use_ -= entry.size;
  if (entry.prefix == kEmptyPrefix) return Free(bundle);
  AddToIdle(bundle, spared_until);
}

void BlockPool::StopSparing(int64_t now) {
  while (spared_.oldest != kNone && blocks_[spared_.oldest].spared_until <= now) {
    const BlockId bundle = spared_.oldest;
    RemoveFromIdle(bundle);
    AddToIdle(bundle, std::nullopt);
  }
}

void BlockPool::AddToIdle(BlockId bundle, std::optional<int64_t> spared_until) {
  IdleList& list = spared_until ? spared_ : usual_;
  Block& entry = blocks_[bundle];
  entry.spared_until = spared_until;
  entry.older = list.newest;
  entry.newer = kNone;
  (list.newest == kNone ? list.oldest : blocks_[list.newest].newer) = bundle;
  list.newest = bundle;
  idle_ += entry.size;
}

void BlockPool::RemoveFromIdle(BlockId bundle) {
  const Block& entry = blocks_[bundle];
  IdleList& list = entry.spared_until ? spared_ : usual_;
  (entry.older == kNone ? list.oldest : blocks_[entry.older].newer) = entry.newer;
  (entry.newer == kNone ? list.newest : blocks_[entry.newer].older) = entry.older;
  idle_ -= entry.size;
}

std::optional<BlockPool::Match> BlockPool::Find(PrefixId prefix,
                                                std::span<const TokenId> tokens) const {
  const auto found = published_.find(Key(prefix, tokens));
  if (found == published_.end()) return std::nullopt;
  // A hash is no proof.
  const BlockId block = found->second;
  if (blocks_[block].parent != prefix || !std::ranges::equal(TokensOf(block), tokens)) {
    return std::nullopt;
  }
  return Match{block, blocks_[block].prefix};
}

PrefixId BlockPool::Publish(BlockId bundle, PrefixId prefix, std::span<const TokenId> tokens) {
  if (const std::optional<Match> twin = Find(prefix, tokens)) return twin->prefix;
  ++last_prefix_;
  if (published_.emplace(Key(prefix, tokens), bundle).second) {
    blocks_[bundle].parent = prefix;
    blocks_[bundle].prefix = last_prefix_;
    std::ranges::copy(tokens, tokens_.begin() + int64_t{bundle} * block_size_);
  }
  return last_prefix_;
}

BlockId BlockPool::FindInWindow(PrefixId prefix, int window) const {
  const auto found = published_in_windows_.find({prefix, window});
  return found == published_in_windows_.end() ? kNone : found->second;
}

void BlockPool::PublishInWindow(BlockId bundle, PrefixId prefix, int window) {
  if (!published_in_windows_.try_emplace({prefix, window}, bundle).second) return;
  blocks_[bundle].prefix = prefix;
  blocks_[bundle].window = window;
}

void BlockPool::Unpublish() {
  while (idle_ > 0) EvictOne();
  for (Block& block : blocks_) block.prefix = kEmptyPrefix;
  published_.clear();
  published_in_windows_.clear();
}

}  // namespace chorus
