#include "runtime/check/seating.h"

#include <algorithm>
#include <numeric>

namespace chorus::check {

Seating::Seating(std::span<const int> lengths, int block_size) : block_size_(block_size) {
  for (const int length : lengths) blocks_ += CeilDiv(length, block_size);
  std::vector<int32_t> order(blocks_);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(6));
  auto next = order.begin();
  for (const int length : lengths) {
    const auto end = next + CeilDiv(length, block_size);
    seats_.push_back({.blocks = {next, end}});
    next = end;
  }
}

void Seating::ShareBlocks(int seat, int count) {
  std::copy_n(seats_[seat - 1].blocks.begin(), count, seats_[seat].blocks.begin());
}

void Seating::Spread(int factor) {
  blocks_ *= factor;
  for (Seat& seat : seats_) {
    for (int32_t& block : seat.blocks) block = (block + 1) * factor - 1;
  }
}

void Seating::AddToken(int seat, int position, TokenId id, StepPlan& plan) {
  auto& [blocks, planned] = seats_[seat];
  const int index = position / block_size_;
  for (; planned <= index; ++planned)
    plan.block_updates.push_back({seat, planned, blocks[planned]});
  plan.tokens.push_back({id, position, seat, blocks[index] * block_size_ + position % block_size_});
}

absl::StatusOr<SeatState> Seating::NewState(Workbench& bench) const {
  SeatState state{.block_size = block_size_};
  for (const Seat& seat : seats_) {
    state.blocks_per_seat =
        std::max(state.blocks_per_seat, static_cast<int32_t>(seat.blocks.size()));
  }
  const int64_t seats = std::ssize(seats_);
  ASSIGN_OR_RETURN(state.block_tables, bench.NewArray<int32_t>(seats * state.blocks_per_seat));
  ASSIGN_OR_RETURN(state.last_sampled, bench.NewArray<TokenId>(seats));
  ASSIGN_OR_RETURN(state.cached_ids, bench.NewArray<TokenId>(slots()));
  return state;
}

void RequestLogits(LogitsRequest request, StepPlan& plan) {
  request.token_index = static_cast<int32_t>(plan.tokens.size()) - 1;
  plan.logits.push_back(request);
}

}  // namespace chorus::check
