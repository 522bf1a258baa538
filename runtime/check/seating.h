// Gives sequences their seats and cache blocks, and puts their tokens in plans, with no scheduler.
#pragma once

#include <span>
#include <vector>

#include "runtime/check/workbench.h"

namespace chorus::check {

class Seating {
 public:
  // Seat i has room for lengths[i] tokens, in blocks that lie scattered over the cache.
  Seating(std::span<const int> lengths, int block_size);

  int64_t blocks() const { return blocks_; }
  int64_t slots() const { return blocks_ * block_size_; }

  // These two come before any token. The first gives `seat` the first blocks of the seat before it.
  void ShareBlocks(int seat, int count);
  // Leaves `factor` - 1 unused blocks before each.
  void Spread(int factor);

  // Adds a token, and updates for those of its sequence's blocks that no plan has had yet.
  void AddToken(int seat, int position, TokenId id, StepPlan& plan);

  // Empty tables of the right sizes.
  absl::StatusOr<SeatState> NewState(Workbench& bench) const;

 private:
  struct Seat {
    std::vector<int32_t> blocks;
    int32_t planned_blocks = 0;
  };

  int block_size_;
  int64_t blocks_ = 0;
  std::vector<Seat> seats_;
};

// Adds `request` for the plan's last token.
void RequestLogits(LogitsRequest request, StepPlan& plan);

}  // namespace chorus::check
