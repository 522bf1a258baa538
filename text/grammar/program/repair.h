// Mends the faults in the rules that XGrammar writes.
#pragma once

#include <xgrammar/grammar.h>

#include "text/grammar/grammar.h"

namespace chorus::grammars {

// XGrammar's JSON strings may hold a lone surrogate as an escape. Those with a minLength or a
// maxLength may hold raw control characters, and no escape at all. For its regexes, see
// WithSafeQuantifiers.
xgrammar::Grammar Repair(const xgrammar::Grammar& grammar, GrammarSource::Kind kind);

inline bool HasSchemas(GrammarSource::Kind kind) {
  return kind == GrammarSource::Kind::kJsonSchema || kind == GrammarSource::Kind::kStructuralTag;
}

}  // namespace chorus::grammars
