#include "text/grammar/grammar.h"

#include <xgrammar/matcher.h>

#include "text/grammar/compiled.h"

namespace chorus {

Grammar::Grammar(std::unique_ptr<const grammars::Compiled> compiled)
    : compiled_(std::move(compiled)) {}

Grammar::~Grammar() = default;

size_t Grammar::bytes() const { return compiled_->grammar.MemorySizeBytes(); }

bool Grammar::Matches(std::string_view text) const {
  xgrammar::GrammarMatcher matcher(compiled_->grammar);
  return matcher.AcceptString(std::string(text)) && matcher.IsCompleted();
}

}  // namespace chorus
