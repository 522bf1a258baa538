#include "text/grammar/state_table.h"

#include <algorithm>
#include <bitset>

#include "text/grammar/alphabets.h"
#include "text/grammar/limits.h"

namespace chorus::grammars {

StateTable::StateTable(const Automaton& automaton) : automaton_(automaton), finder_(automaton) {
  FindClasses();
  for (const StateId final_state : {kDead, kTooAmbiguous}) {
    states_.emplace_back();
    next_.insert(next_.end(), class_starts_.size(), final_state);
  }
  kernel_ = {Utf8Place::kBetween, {Item{0, 0, Item::kNoCallers}}};
  start_ = StateOfKernel();
}

void StateTable::FindClasses() {
  std::bitset<257> starts = 1;
  for (const uint8_t byte : kUtf8Boundaries) starts.set(byte);
  for (const uint8_t byte : kAlphabetBoundaries) starts.set(byte);
  for (const Edge& edge : automaton_.edges) {
    if (edge.kind == Edge::Kind::kBytes) starts.set(edge.low).set(edge.high + 1);
  }
  for (int byte = 0; byte < 256; ++byte) {
    if (starts[byte]) class_starts_.push_back(byte);
    class_of_[byte] = class_starts_.size() - 1;
  }
}

StateId StateTable::FindNext(StateId state, uint8_t byte) {
  const Utf8Place place = PlaceOf(state);
  const Utf8Place next_place = StepUtf8(place, byte);
  kernel_.first = next_place;
  kernel_.second.clear();
  // The bytes from `low` to `high` take the same edges.
  int32_t low = 0;
  int32_t high = 255;
  for (const Item& item : states_[state].closure.readers) {
    for (const Edge& edge : automaton_.EdgesOf(item.node)) {
      if (edge.kind != Edge::Kind::kBytes) continue;
      if (edge.high < byte) {
        low = std::max(low, edge.high + 1);
      } else if (edge.low > byte) {
        high = std::min(high, edge.low - 1);
      } else {
        low = std::max(low, edge.low);
        high = std::min(high, edge.high);
        kernel_.second.push_back({edge.target, 0, item.callers});
      }
    }
  }
  const bool has_no_edge = kernel_.second.empty();
  const StateId next = next_place == Utf8Place::kInvalid ? kDead : StateOfKernel();
  for (int index = class_of_[low]; index <= class_of_[high]; ++index) {
    if (has_no_edge || StepUtf8(place, class_starts_[index]) == next_place)
      next_[state * class_starts_.size() + index] = next;
  }
  return next;
}

StateId StateTable::NextByToken(StateId state, TokenId token) {
  if (!states_[state].names_tokens) return kDead;
  kernel_ = {Utf8Place::kBetween, {}};
  for (const Item& item : states_[state].closure.readers) {
    for (const Edge& edge : automaton_.EdgesOf(item.node)) {
      if (edge.kind == Edge::Kind::kToken && edge.what == token)
        kernel_.second.push_back({edge.target, 0, item.callers});
    }
  }
  return StateOfKernel();
}

std::vector<TokenId> StateTable::NamedTokens(StateId state) const {
  std::vector<TokenId> tokens;
  if (!states_[state].names_tokens) return tokens;
  for (const Item& item : states_[state].closure.readers) {
    for (const Edge& edge : automaton_.EdgesOf(item.node)) {
      if (edge.kind == Edge::Kind::kToken) tokens.push_back(edge.what);
    }
  }
  return tokens;
}

StateId StateTable::StateOfKernel() {
  auto& [place, items] = kernel_;
  if (items.empty()) return kDead;
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
  const auto [entry, is_new] = ids_.try_emplace(kernel_);
  if (is_new) {
    bytes_ += sizeof(*entry) + items.size() * sizeof(Item);
    entry->second = AddState(finder_.Find(items), place);
  }
  return entry->second;
}

StateId StateTable::AddState(Closure closure, Utf8Place place) {
  if (closure.work > kMaxStateWork) return kTooAmbiguous;
  State state{.closure = std::move(closure), .place = place};
  const bool is_between = place == Utf8Place::kBetween;
  state.closure.complete &= is_between;
  int32_t low = 255;
  int32_t high = 0;
  for (const Item& item : state.closure.readers) {
    for (const Edge& edge : automaton_.EdgesOf(item.node)) {
      if (edge.kind == Edge::Kind::kToken) state.names_tokens = is_between;
      if (edge.kind != Edge::Kind::kBytes) continue;
      low = std::min(low, edge.low);
      high = std::max(high, edge.high);
    }
  }
  if (low == high && !state.closure.complete && !state.names_tokens) state.only_byte = low;

  bytes_ += sizeof(State) + state.closure.readers.size() * sizeof(Item) +
            class_starts_.size() * sizeof(StateId);
  states_.push_back(std::move(state));
  next_.insert(next_.end(), class_starts_.size(), kUnknown);
  return std::ssize(states_) - 1;
}

}  // namespace chorus::grammars
