#include "text/grammar/mask_table.h"

#include <algorithm>

#include "text/grammar/limits.h"

namespace chorus::grammars {
namespace {

// What a state costs besides its closure, in the units of limits.h.
constexpr int64_t kWorkPerState = 50;
// Slices only save time, so the search for one stops well before it could cost more than it saves.
constexpr int64_t kMaxSliceWork = 50'000;

}  // namespace

void Mask::CopyTo(const Vocabulary& vocabulary, std::span<uint32_t> target) const {
  std::ranges::copy(words.empty() ? vocabulary.MaskOf(slice) : words, target.begin());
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
  Mask mask{.slice = LargestSlice(state)};
  if (!WalkTree(state, mask)) return {.too_ambiguous = true};
  for (const TokenId token : states_.NamedTokens(state)) {
    if (!StateTable::IsLive(states_.NextByToken(state, token))) return {.too_ambiguous = true};
    mask.tokens.push_back(token);
  }
  // A long list takes more time and memory than words do.
  const size_t words = vocabulary_.MaskOf({}).size();
  if (mask.tokens.size() <= words / 2) return mask;
  Mask dense{.words = std::vector<uint32_t>(words)};
  mask.CopyTo(vocabulary_, dense.words);
  return dense;
}

// Of which `state` allows every token. Inside a string that is nearly the whole vocabulary.
Slice MaskTable::LargestSlice(StateId state) {
  Slice best;
  if (states_.PlaceOf(state) != Utf8Place::kBetween) return best;
  for (const Alphabet alphabet : kAlphabets) {
    if (vocabulary_.CountOf({alphabet, Slice::kAnyLength}) <= vocabulary_.CountOf(best)) break;
    const Slice slice{alphabet, AllowedLength(state, alphabet)};
    if (vocabulary_.CountOf(slice) > vocabulary_.CountOf(best)) best = slice;
  }
  return best;
}

// A number of characters up to which any text in `alphabet` can follow `state`.
int MaskTable::AllowedLength(StateId state, Alphabet alphabet) {
  ForgetVisits();
  Visit(state);
  std::vector<StateId> reached = {state};  // by `length` characters, and by no fewer
  std::vector<StateId> to_step;            // those, and the states inside the next character
  for (int length = 0; length < Slice::kAnyLength - 1; ++length) {
    to_step.swap(reached);
    while (!to_step.empty()) {
      const StateId from = to_step.back();
      to_step.pop_back();
      const Utf8Place place = states_.PlaceOf(from);
      for (const uint8_t byte : states_.BytesToTry(place)) {
        if (!IsIn(alphabet, place, byte)) continue;
        const StateId next = states_.Next(from, byte);
        if (!StateTable::IsLive(next)) return length;
        if (Visit(next))
          (states_.PlaceOf(next) == Utf8Place::kBetween ? reached : to_step).push_back(next);
      }
    }
    if (reached.empty()) return Slice::kAnyLength;  // it has gone round a loop
    if (work_ > kMaxSliceWork) return length + 1;
  }
  return Slice::kAnyLength - 1;
}

// Adds the allowed tokens that the mask's slice lacks. Returns false if that is too much work.
bool MaskTable::WalkTree(StateId state, Mask& mask) {
  ForgetVisits();
  const std::span<const Vocabulary::Node> tree = vocabulary_.tree();
  const Slice slice = mask.slice;
  std::vector<StateId> path(vocabulary_.longest() + 1);  // the state before each byte
  path[0] = state;
  for (size_t index = 0; index < tree.size();) {
    const Vocabulary::Node& node = tree[index];
    const StateId next =
        node.IsWithin(slice) ? StateTable::kDead : states_.Next(path[node.depth], node.byte);
    if (next == StateTable::kDead) {
      index = node.end;
      continue;
    }
    if (next == StateTable::kTooAmbiguous || (Visit(next) && work_ > kMaxMaskWork)) return false;
    if (node.token != Vocabulary::kNoToken) mask.tokens.push_back(node.token);
    path[node.depth + 1] = next;
    ++index;
  }
  return true;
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
