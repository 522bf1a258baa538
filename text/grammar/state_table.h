// A deterministic automaton for a grammar. It may be infinite, so it is built as texts reach it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "text/grammar/automaton.h"
#include "text/grammar/closure.h"
#include "text/grammar/utf8_steps.h"
#include "text/token.h"

namespace chorus::grammars {

using StateId = int32_t;

// It takes only valid UTF-8, though XGrammar's automata also take surrogates, and any bytes at all
// as a structural tag's free text.
class StateTable {
 public:
  static constexpr StateId kDead = 0;          // no sentence starts like this
  static constexpr StateId kTooAmbiguous = 1;  // beyond kMaxStateWork
  static bool IsLive(StateId state) { return state > kTooAmbiguous; }

  explicit StateTable(const Automaton& automaton);

  StateId start() const { return start_; }
  StateId Next(StateId state, uint8_t byte) {
    const StateId next = next_[state * class_starts_.size() + class_of_[byte]];
    return next != kUnknown ? next : FindNext(state, byte);
  }
  // By the edges that name the token, and not by its text.
  StateId NextByToken(StateId state, TokenId token);
  std::vector<TokenId> NamedTokens(StateId state) const;

  bool IsComplete(StateId state) const { return states_[state].closure.complete; }
  // The byte that must come next, if there is no other way to go on or to end.
  std::optional<uint8_t> OnlyByte(StateId state) const { return states_[state].only_byte; }
  Utf8Place PlaceOf(StateId state) const { return states_[state].place; }
  int64_t WorkOf(StateId state) const { return states_[state].closure.work; }

  // One byte of each run that the grammar, StepUtf8 and IsIn all treat alike. Inside a character,
  // only of those that can continue one.
  std::span<const uint8_t> BytesToTry(Utf8Place place) const {
    const std::span all(class_starts_);
    return place == Utf8Place::kBetween ? all : all.first(class_of_[0xC0]).subspan(class_of_[0x80]);
  }
  size_t size() const { return states_.size(); }
  size_t bytes() const { return bytes_ + finder_.bytes(); }

 private:
  static constexpr StateId kUnknown = -1;

  struct State {
    Closure closure;
    Utf8Place place = Utf8Place::kBetween;
    std::optional<uint8_t> only_byte;
    bool names_tokens = false;
  };
  // The items that have just read a byte. They identify a state.
  using Kernel = std::pair<Utf8Place, std::vector<Item>>;

  void FindClasses();
  StateId FindNext(StateId state, uint8_t byte);
  StateId StateOfKernel();
  StateId AddState(Closure closure, Utf8Place place);

  const Automaton& automaton_;
  ClosureFinder finder_;
  std::array<uint8_t, 256> class_of_{};
  std::vector<uint8_t> class_starts_;
  std::vector<State> states_;
  std::vector<StateId> next_;  // [state][class]
  absl::flat_hash_map<Kernel, StateId> ids_;
  Kernel kernel_;  // the argument of StateOfKernel, kept for its memory
  StateId start_;
  size_t bytes_ = 0;
};

}  // namespace chorus::grammars
