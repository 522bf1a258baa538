#include "text/grammar/matcher.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include "text/grammar/compiled.h"

namespace chorus {

using grammars::StateId;
using grammars::StateTable;

struct GrammarMatcher::State {
  static constexpr TokenId kByText = -1;

  struct Step {
    StateId state;            // after it
    size_t text_size = 0;     // likewise
    TokenId token = kByText;  // if it took an edge that names a token
  };

  // Takes a step if the grammar allows it. The table is locked.
  bool Take(std::string_view bytes, TokenId token) {
    StateTable& states = table->states();
    StateId state = steps.back().state;
    if (token != kByText) state = states.NextByToken(state, token);
    for (const uint8_t byte : bytes) state = states.Next(state, byte);
    if (!StateTable::IsLive(state)) return false;
    text += bytes;
    steps.push_back({state, text.size(), token});
    return true;
  }

  // A state's id holds for one table, so this takes all steps again.
  void MoveTo(std::shared_ptr<grammars::MaskTable> other) {
    table = std::move(other);
    const std::lock_guard lock(table->mutex());
    const std::string old_text = std::exchange(text, {});
    const std::vector<Step> old_steps = std::exchange(steps, {{table->states().start()}});
    for (size_t index = 1; index < old_steps.size(); ++index) {
      const Step& step = old_steps[index];
      Take(std::string_view(old_text).substr(text.size(), step.text_size - text.size()),
           step.token);
    }
  }

  std::shared_ptr<const Grammar> grammar;
  const grammars::Compiled& compiled;
  std::shared_ptr<grammars::MaskTable> table;
  std::vector<Step> steps;  // the first is the start
  std::string text;
};

GrammarMatcher::GrammarMatcher(std::shared_ptr<const Grammar> grammar) {
  const grammars::Compiled& compiled = *grammar->compiled_;
  state_ = std::make_unique<State>(std::move(grammar), compiled);
  state_->MoveTo(compiled.SharedTable());
}

GrammarMatcher::GrammarMatcher(GrammarMatcher&&) noexcept = default;
GrammarMatcher& GrammarMatcher::operator=(GrammarMatcher&&) noexcept = default;
GrammarMatcher::~GrammarMatcher() = default;

bool GrammarMatcher::Accept(TokenId token) {
  const grammars::Vocabulary& vocabulary = state_->compiled.vocabulary();
  if (token < 0 || token >= vocabulary.size()) return false;
  const std::string_view text = vocabulary.TextOf(token);
  const std::lock_guard lock(state_->table->mutex());
  return state_->Take("", token) || (!text.empty() && state_->Take(text, State::kByText));
}

bool GrammarMatcher::AcceptText(std::string_view text) {
  const std::lock_guard lock(state_->table->mutex());
  return state_->Take(text, State::kByText);
}

void GrammarMatcher::Rollback(int steps) {
  state_->steps.resize(std::max<int64_t>(std::ssize(state_->steps) - std::max(steps, 0), 1));
  state_->text.resize(state_->steps.back().text_size);
}

bool GrammarMatcher::IsComplete() const {
  const std::lock_guard lock(state_->table->mutex());
  return state_->table->states().IsComplete(state_->steps.back().state);
}

bool GrammarMatcher::FillMask(std::span<uint32_t> mask) {
  std::unique_lock lock(state_->table->mutex());
  if (state_->table->IsFull()) {
    lock.unlock();
    state_->MoveTo(state_->compiled.SharedTable(/*full=*/state_->table.get()));
    lock = std::unique_lock(state_->table->mutex());
  }
  const grammars::Mask& found = state_->table->MaskOf(state_->steps.back().state);
  lock.unlock();
  found.CopyTo(state_->compiled.vocabulary(), mask);
  return !found.too_ambiguous;
}

std::string GrammarMatcher::ForcedText() {
  constexpr size_t kMaxBytes = 256;
  const std::lock_guard lock(state_->table->mutex());
  StateTable& states = state_->table->states();
  StateId state = state_->steps.back().state;
  std::string forced;
  if (states.PlaceOf(state) != grammars::Utf8Place::kBetween) return forced;
  size_t whole = 0;
  while (forced.size() < kMaxBytes) {
    const std::optional<uint8_t> byte = states.OnlyByte(state);
    if (!byte) break;
    state = states.Next(state, *byte);
    if (!StateTable::IsLive(state)) break;
    forced += static_cast<char>(*byte);
    if (states.PlaceOf(state) == grammars::Utf8Place::kBetween) whole = forced.size();
  }
  forced.resize(whole);
  return forced;
}

}  // namespace chorus
