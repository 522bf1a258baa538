// Keeps each sequence's blocks in all of a model's tables: takes them from the pool or the prefix
// cache, tells the device through a plan, and frees those that a window has passed.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "parallel/range.h"
#include "runtime/engine/block_pool.h"
#include "runtime/engine/cache_tables.h"
#include "runtime/step_plan.h"

namespace chorus {

// An index counts a sequence's blocks from position 0.
struct HeldBlocks {
  struct InWindow {
    int32_t first = 0;  // the bundles before this index are gone
    std::vector<BlockId> bundles;
  };

  int32_t covered = 0;          // indices that have had a block in every table
  int32_t published = 0;        // indices, of which `prefix` names the tokens
  int32_t passed = 0;           // the windows reach back from the start of this index
  std::vector<BlockId> blocks;  // of the device's first table; may go beyond `covered`
  PrefixId prefix = kEmptyPrefix;
  std::vector<InWindow> windows;  // for each size of window
};

class BlockKeeper {
 public:
  struct Sizes {
    CacheTables tables;
    int seats;
    int block_size;
    int64_t blocks;
    int64_t id_blocks;       // for a table of ids
    int64_t idle_allowance;  // for each table; see BlockPool
  };

  // The cached blocks of a sequence's start, in the first table.
  using Matches = std::span<const BlockPool::Match>;
  // A windowed block serves the sequences that start from any of these numbers of cached blocks.
  // Says until when to spare it, if such a sequence waits.
  using Spare = absl::FunctionRef<std::optional<int64_t>(Range starts)>;

  explicit BlockKeeper(const Sizes& sizes);

  int64_t available() const { return pool_.available(); }
  int64_t longest_sequence() const { return longest_sequence_; }
  bool has_windows() const { return !windows_.empty(); }

  // As far as the first table has `tokens` after `root`.
  void FindPrefix(PrefixId root, std::span<const TokenId> tokens,
                  std::vector<BlockPool::Match>& matches) const;
  // The most of `matches` that a sequence can go on from, as the windows at their end are cached.
  size_t MostWithWindows(Matches matches) const;

  // How many available blocks a sequence needs to compute its `known` tokens, `chunk` at a time.
  int64_t NeededToStart(Matches matches, int32_t known, int32_t chunk) const;
  // Gives it the matches, and room for `known` tokens in the tables that have no window.
  void Start(HeldBlocks& held, int32_t seat, PrefixId root, Matches matches, int32_t known,
             StepPlan& plan);
  bool CanGrow(const HeldBlocks& held, int64_t spare_blocks = 0) const;
  // Adds blocks for the first `positions`, as far as that leaves `spare_blocks` available. Gives
  // how many of those positions have blocks.
  int32_t Grow(HeldBlocks& held, int32_t seat, int32_t positions, int64_t spare_blocks,
               StepPlan& plan);

  // Lets others find the whole blocks of `tokens`, which are the sequence's first.
  void Publish(HeldBlocks& held, std::span<const TokenId> tokens);
  // Releases what no token from `position` on can see. Plans in flight may still read it, since
  // only later plans can write it. The plan that is being made may not.
  void ReleasePassed(HeldBlocks& held, int32_t position, Spare spare);
  void ReleaseAll(HeldBlocks& held, Spare spare);
  void StopSparing(int64_t now) { pool_.StopSparing(now); }
  void Unpublish();

 private:
  // The tables that have one window.
  struct Window {
    int size;
    int reach;  // how many blocks before its own the first token of a block sees
    int first_table;
    int tables;
  };

  BlockPool& first_pool() { return id_pool_ ? *id_pool_ : pool_; }
  const BlockPool& first_pool() const { return id_pool_ ? *id_pool_ : pool_; }
  void AddToFirst(HeldBlocks& held, int32_t seat, BlockId bundle, StepPlan& plan);
  void Tell(const BlockPool& pool, BlockId bundle, int first_table, int32_t seat, int32_t index,
            StepPlan& plan) const;
  void ReleaseInWindow(const Window& window, BlockId bundle, int32_t index, Spare spare);

  int seats_;
  int block_size_;
  int full_tables_ = 0;
  int windowed_tables_ = 0;
  std::vector<Window> windows_;
  int64_t longest_sequence_;
  BlockPool pool_;
  std::optional<BlockPool> id_pool_;  // holds the longest sequence in every seat, so never runs out
};

}  // namespace chorus
