// Hands out the cache's blocks, counts their users, and finds them again by their tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "text/token.h"

namespace chorus {

using BlockId = int32_t;

// Names the exact tokens of some whole blocks from the start of a sequence. Never reused.
using PrefixId = uint64_t;
inline constexpr PrefixId kEmptyPrefix = 0;

// A published block that nobody uses is idle: it keeps its content until its space is needed, the
// longest idle going first.
class BlockPool {
 public:
  struct Match {
    BlockId block;
    PrefixId prefix;  // up to the end of this block
  };

  // Blocks that were never used cost no memory on some devices. They are preferred to idle ones
  // only while fewer are idle than `idle_allowance`, or than were ever in use at once.
  BlockPool(int64_t blocks, int block_size, int64_t idle_allowance);

  int64_t available() const { return capacity_ - in_use_; }
  bool in_use(BlockId block) const { return blocks_[block].users > 0; }

  // Needs available() > 0.
  BlockId Allocate();
  void Retain(BlockId block);
  void Release(BlockId block);

  // The block that holds `tokens` right after `prefix`.
  std::optional<Match> Find(PrefixId prefix, std::span<const TokenId> tokens) const;
  // Says that `block` holds `tokens` after `prefix`. Returns the prefix that ends with them.
  PrefixId Publish(BlockId block, PrefixId prefix, std::span<const TokenId> tokens);
  // No block that has been published can be found any more.
  void Unpublish();

 private:
  static constexpr BlockId kNone = -1;

  struct Block {
    int32_t users = 0;
    PrefixId parent = kEmptyPrefix;
    PrefixId prefix = kEmptyPrefix;  // empty if not published
    BlockId older = kNone;           // neighbours in the list of idle blocks
    BlockId newer = kNone;
  };

  static uint64_t Key(PrefixId prefix, std::span<const TokenId> tokens);
  std::span<const TokenId> TokensOf(BlockId block) const;
  void RemoveFromIdle(BlockId block);

  int64_t capacity_;
  int block_size_;
  int64_t idle_allowance_;
  int64_t in_use_ = 0;
  int64_t idle_ = 0;
  PrefixId last_prefix_ = kEmptyPrefix;
  std::vector<Block> blocks_;    // grows as blocks are first used
  std::vector<TokenId> tokens_;  // [blocks, block size]
  std::vector<BlockId> free_;
  BlockId oldest_idle_ = kNone;
  BlockId newest_idle_ = kNone;
  absl::flat_hash_map<uint64_t, BlockId> published_;
};

}  // namespace chorus
