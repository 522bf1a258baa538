// Turns XGrammar's automata into an Automaton.
#pragma once

#include <xgrammar/grammar.h>

#include "text/grammar/automaton.h"

namespace chorus::grammars {

// `grammar` comes from Translate. Throws an exception that says what is wrong.
Automaton Flatten(const xgrammar::Grammar& grammar, bool may_start_with_space);

}  // namespace chorus::grammars
