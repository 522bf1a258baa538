#include "text/grammar/matcher.h"

#include <xgrammar/matcher.h>

#include "text/grammar/compiled.h"

namespace chorus {

struct GrammarMatcher::State {
  xgrammar::GrammarMatcher matcher;
};

GrammarMatcher::GrammarMatcher(std::shared_ptr<const Grammar> grammar)
    : state_(new State{xgrammar::GrammarMatcher(grammar->compiled_->grammar)}) {}
GrammarMatcher::GrammarMatcher(GrammarMatcher&&) noexcept = default;
GrammarMatcher& GrammarMatcher::operator=(GrammarMatcher&&) noexcept = default;
GrammarMatcher::~GrammarMatcher() = default;

bool GrammarMatcher::Accept(TokenId token) { return state_->matcher.AcceptToken(token); }

bool GrammarMatcher::AcceptText(std::string_view text) {
  return state_->matcher.AcceptString(std::string(text));
}

void GrammarMatcher::Rollback(int steps) { state_->matcher.Rollback(steps); }

bool GrammarMatcher::IsComplete() const { return state_->matcher.IsCompleted(); }

void GrammarMatcher::FillMask(std::span<uint32_t> mask) {
  int64_t words = std::ssize(mask);
  DLTensor tensor{.data = mask.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words};
  state_->matcher.FillNextTokenBitmask(&tensor);
}

std::string GrammarMatcher::ForcedText() { return state_->matcher.FindJumpForwardString(); }

}  // namespace chorus
