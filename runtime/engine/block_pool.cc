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

BlockId BlockPool::Allocate() {
  BlockId block = kNone;
  if (!free_.empty()) {
    block = free_.back();
    free_.pop_back();
  } else if (std::ssize(blocks_) < capacity_ && idle_ <= idle_allowance_) {
    block = static_cast<BlockId>(blocks_.size());
    blocks_.emplace_back();
    tokens_.resize(blocks_.size() * block_size_);
  } else {
    block = oldest_idle_;
    RemoveFromIdle(block);
    published_.erase(Key(blocks_[block].parent, TokensOf(block)));
    blocks_[block].prefix = kEmptyPrefix;
  }
  blocks_[block].users = 1;
  idle_allowance_ = std::max(idle_allowance_, ++in_use_);
  return block;
}

void BlockPool::Retain(BlockId block) {
  if (blocks_[block].users++ > 0) return;
  RemoveFromIdle(block);
  ++in_use_;
}

void BlockPool::Release(BlockId block) {
  Block& entry = blocks_[block];
  if (--entry.users > 0) return;
  --in_use_;
  if (entry.prefix == kEmptyPrefix) {
    free_.push_back(block);
    return;
  }
  entry.older = newest_idle_;
  entry.newer = kNone;
  (newest_idle_ == kNone ? oldest_idle_ : blocks_[newest_idle_].newer) = block;
  newest_idle_ = block;
  ++idle_;
}

void BlockPool::RemoveFromIdle(BlockId block) {
  const Block& entry = blocks_[block];
  (entry.older == kNone ? oldest_idle_ : blocks_[entry.older].newer) = entry.newer;
  (entry.newer == kNone ? newest_idle_ : blocks_[entry.newer].older) = entry.older;
  --idle_;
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

PrefixId BlockPool::Publish(BlockId block, PrefixId prefix, std::span<const TokenId> tokens) {
  if (const std::optional<Match> twin = Find(prefix, tokens)) return twin->prefix;
  ++last_prefix_;
  if (published_.emplace(Key(prefix, tokens), block).second) {
    blocks_[block].parent = prefix;
    blocks_[block].prefix = last_prefix_;
    std::ranges::copy(tokens, tokens_.begin() + int64_t{block} * block_size_);
  }
  return last_prefix_;
}

void BlockPool::Unpublish() {
  while (oldest_idle_ != kNone) {
    free_.push_back(oldest_idle_);
    RemoveFromIdle(oldest_idle_);
  }
  for (Block& block : blocks_) block.prefix = kEmptyPrefix;
  published_.clear();
}

}  // namespace chorus
