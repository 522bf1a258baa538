// Has XGrammar read each kind of source.
#pragma once

#include <xgrammar/grammar.h>

#include <string>

#include "text/grammar/grammar.h"

namespace chorus::grammars {

// The result has an automaton for each rule. Throws an exception that says what is wrong.
xgrammar::Grammar Translate(GrammarSource::Kind kind, const std::string& text);

}  // namespace chorus::grammars
