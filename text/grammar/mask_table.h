// Finds and remembers the tokens that each state of a grammar allows.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "text/grammar/state_table.h"
#include "text/grammar/vocabulary.h"

namespace chorus::grammars {

// The tokens of a slice, or of some words as GrammarMatcher::FillMask has them, and a few more.
struct Mask {
  Slice slice;
  std::vector<uint32_t> words;  // if not empty, in place of the slice
  std::vector<TokenId> tokens;
  bool too_ambiguous = false;  // then it allows nothing

  void CopyTo(const Vocabulary& vocabulary, std::span<uint32_t> target) const;
};

// All matchers of a grammar share one, so a state's mask is found once for all rows. Hold `mutex()`
// to use it.
//
// XGrammar's own masks are not used. It prepares one for each node in advance, which takes seconds
// for a pattern such as .{1,100}, and it parses many tokens again at every step.
class MaskTable {
 public:
  MaskTable(const Automaton& automaton, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), states_(automaton) {}

  std::mutex& mutex() { return mutex_; }
  StateTable& states() { return states_; }

  // The result lasts as long as the table, and may be read without the mutex.
  const Mask& MaskOf(StateId state);

  // Nothing in a table can be freed. Once it is full, its matchers move to a new one.
  bool IsFull() const { return mask_bytes_ > kFullBytes; }

 private:
  static constexpr size_t kFullBytes = size_t{64} << 20;

  Mask FindMask(StateId state);
  Slice LargestSlice(StateId state);
  int AllowedLength(StateId state, Alphabet alphabet);
  bool WalkTree(StateId state, Mask& mask);
  bool Visit(StateId state);
  void ForgetVisits();

  const Vocabulary& vocabulary_;
  std::mutex mutex_;
  StateTable states_;
  absl::node_hash_map<StateId, Mask> masks_;
  // With the states that finding them has added. The states that rows have been in don't count, as
  // a new table would need them too.
  size_t mask_bytes_ = 0;

  // The search in progress: its number, the last search that visited each state, and its work.
  int64_t search_ = 0;
  std::vector<int64_t> last_visit_;
  int64_t work_ = 0;
};

}  // namespace chorus::grammars
