// Hands out the cache's blocks, counts their users, and finds them again by their tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "text/token.h"

namespace chorus {

using BlockId = int32_t;

// Names the exact tokens of some whole blocks from the start of a sequence. Never reused.
using PrefixId = uint64_t;
inline constexpr PrefixId kEmptyPrefix = 0;
// The start of sequences with LongRoPE's long factors, whose keys differ for the same tokens.
inline constexpr PrefixId kEmptyLongPrefix = 1;

// Blocks come in bundles: one for each of the tables that have the same window, for the same
// positions. A bundle goes by the id of its first block, and is used and evicted as a whole.
//
// A published bundle that nobody uses is idle: it keeps its content until its space is needed, the
// longest idle going first.
class BlockPool {
 public:
  static constexpr BlockId kNone = -1;

  struct Match {
    BlockId block;
    PrefixId prefix;  // up to the end of this block
  };

  // Blocks that were never used cost no memory on some devices. They are preferred to idle ones
  // only while fewer are idle than `idle_allowance`, or than were ever in use at once.
  BlockPool(int64_t blocks, int block_size, int64_t idle_allowance);

  int64_t available() const { return capacity_ - in_use_; }
  bool in_use(BlockId bundle) const { return blocks_[bundle].users > 0; }
  // The next block of its bundle, or kNone.
  BlockId Next(BlockId block) const { return blocks_[block].next; }

  // Needs available() >= `blocks`.
  BlockId Allocate(int blocks = 1);
  void Retain(BlockId bundle);
  // With `spared_until`, it is evicted only after all others, until StopSparing reaches that time.
  void Release(BlockId bundle, std::optional<int64_t> spared_until = std::nullopt);
  void StopSparing(int64_t now);

  // The bundle that holds `tokens` right after `prefix`.
  std::optional<Match> Find(PrefixId prefix, std::span<const TokenId> tokens) const;
  // Says that `bundle` holds `tokens` after `prefix`. Returns the prefix that ends with them.
  PrefixId Publish(BlockId bundle, PrefixId prefix, std::span<const TokenId> tokens);
  // The same for the tables of a `window`. Here `prefix` ends with the bundle's own tokens.
  BlockId FindInWindow(PrefixId prefix, int window) const;
  void PublishInWindow(BlockId bundle, PrefixId prefix, int window);
  // No bundle that has been published can be found any more.
  void Unpublish();

 private:
  struct Block {
    BlockId next = kNone;
    // The rest is for the first block of a bundle.
    int32_t size = 0;
    int32_t users = 0;
    int32_t window = 0;
    PrefixId parent = kEmptyPrefix;
    PrefixId prefix = kEmptyPrefix;  // empty if not published
    BlockId older = kNone;           // neighbours in its list of idle bundles
    BlockId newer = kNone;
    std::optional<int64_t> spared_until;
  };

  struct IdleList {
    BlockId oldest = kNone;
    BlockId newest = kNone;
  };

  static uint64_t Key(PrefixId prefix, std::span<const TokenId> tokens);
  std::span<const TokenId> TokensOf(BlockId block) const;
  BlockId TakeBlock();
  void Free(BlockId bundle);
  void EvictOne();
  void AddToIdle(BlockId bundle, std::optional<int64_t> spared_until);
  void RemoveFromIdle(BlockId bundle);

  int64_t capacity_;
  int block_size_;
  int64_t idle_allowance_;
  int64_t in_use_ = 0;  // these two count blocks
  int64_t idle_ = 0;
  PrefixId last_prefix_ = kEmptyLongPrefix;
  std::vector<Block> blocks_;    // grows as blocks are first used
  std::vector<TokenId> tokens_;  // [blocks, block size]
  std::vector<BlockId> free_;
  IdleList usual_;
  IdleList spared_;
  absl::flat_hash_map<uint64_t, BlockId> published_;
  absl::flat_hash_map<std::pair<PrefixId, int>, BlockId> published_in_windows_;
};

}  // namespace chorus
