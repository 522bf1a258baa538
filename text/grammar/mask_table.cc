#include "text/grammar/mask_table.h"

#include <algorithm>

#include "text/grammar/limits.h"

namespace chorus::grammars {
namespace {

// What a state costs besides its closure, in the units of limits.h.
constexpr int64_t kWorkPerState = 50;
// PlainRankOf only saves time, so it stops well before it could cost more than it saves.
constexpr int64_t kMaxPlainWork = 50'000;

}  // namespace

void Mask::CopyTo(const Vocabulary& vocabulary, std::span<uint32_t> target) const {
  std::ranges::copy(words.empty() ? vocabulary.PlainMask(plain_rank) : words, target.begin());
  for (const TokenId token : tokens) Allow(token, target);
}

const Mask& MaskTable::MaskOf(StateId state) {
  if (const auto known = masks_.find(state); known != masks_.end()) return known->second;
  const size_t before = states_.bytes();
  const Mask& mask = masks_.emplace(state, FindMask(state)).first->second;
  mask_bytes_ += states_.bytes() - before + sizeof(mask) + std::span(mask.words).size_bytes() +
                 std::span(mask.tokens).size_bytes();
  return mask;
}

Mask MaskTable::FindMask(StateId state) {
  Mask mask{.plain_rank = PlainRankOf(state)};
  if (!WalkTree(state, mask)) return {.too_ambiguous = true};
  for (const TokenId token : states_.NamedTokens(state)) {
    if (!StateTable::IsLive(states_.NextByToken(state, token))) return {.too_ambiguous = true};
    mask.tokens.push_back(token);
  }
  // A long list takes more time and memory than words do.
  const size_t words = vocabulary_.PlainMask(0).size();
  if (mask.tokens.size() <= words / 2) return mask;
  Mask dense{.words = std::vector<uint32_t>(words)};
  mask.CopyTo(vocabulary_, dense.words);
  return dense;
}

// A rank up to which `state` allows every token. Inside a string that is nearly the whole
// vocabulary, and these tokens need not be tried one by one.
int MaskTable::PlainRankOf(StateId state) {
  if (states_.PlaceOf(state) != Utf8Place::kBetween) return 0;
  ForgetVisits();
  Visit(state);
  std::vector<StateId> reached = {state};  // first by `rank` characters
  for (int rank = 0; rank < Vocabulary::kLongRank - 1; ++rank) {
    std::vector<StateId> unfinished = std::exchange(reached, {});
    for (size_t index = 0; index < unfinished.size(); ++index) {
      if (!StepPlain(unfinished[index], unfinished, reached)) return rank;
    }
    if (work_ > kMaxPlainWork) return rank + 1;
    if (reached.empty()) return Vocabulary::kLongRank;  // a loop, so any length will do
  }
  return Vocabulary::kLongRank - 1;
}

// Whether every plain byte can follow `state`. Adds the new states that they lead to, to `inside`
// if that is inside a character, and else to `between`.
bool MaskTable::StepPlain(StateId state, std::vector<StateId>& inside,
                          std::vector<StateId>& between) {
  const Utf8Place place = states_.PlaceOf(state);
  const std::span<const uint8_t> bytes = states_.class_starts();
  const auto first =
      place == Utf8Place::kBetween ? bytes.begin() : std::ranges::lower_bound(bytes, 0x80);
  for (const uint8_t byte : std::span(first, bytes.end())) {
    if (!IsPlain(place, byte)) continue;
    const StateId next = states_.Next(state, byte);
    if (!StateTable::IsLive(next)) return false;
    if (Visit(next))
      (states_.PlaceOf(next) == Utf8Place::kBetween ? between : inside).push_back(next);
  }
  return true;
}

// Adds the allowed tokens that are above the mask's rank. Returns false if that is too much work.
bool MaskTable::WalkTree(StateId state, Mask& mask) {
  ForgetVisits();
  const std::span<const Vocabulary::Node> tree = vocabulary_.tree();
  const int plain_rank = mask.plain_rank;
  std::vector<StateId> path(vocabulary_.longest() + 1);  // the state before each byte
  path[0] = state;
  for (size_t index = 0; index < tree.size();) {
    const Vocabulary::Node& node = tree[index];
    const StateId next =
        node.rank <= plain_rank ? StateTable::kDead : states_.Next(path[node.depth], node.byte);
    if (next == StateTable::kDead) {
      index = node.end;
      continue;
    }
    if (next == StateTable::kTooAmbiguous || (Visit(next) && work_ > kMaxMaskWork)) return false;
    if (node.token != Vocabulary::kNoToken) mask.tokens.push_back(node.token);
    path[node.depth + 1] = next;
    ++index;
  }
  return state != StateTable::kTooAmbiguous;
}

// Returns whether the search meets `state` for the first time. Its work counts even if the table
// had it already, so that the outcome doesn't depend on other rows.
bool MaskTable::Visit(StateId state) {
  if (state >= std::ssize(last_visit_)) last_visit_.resize(states_.size());
  if (std::exchange(last_visit_[state], search_) == search_) return false;
  work_ += kWorkPerState + states_.WorkOf(state);
  return true;
}

void MaskTable::ForgetVisits() {
  ++search_;
  work_ = 0;
}

}  // namespace chorus::grammars
