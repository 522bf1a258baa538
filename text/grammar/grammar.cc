#include "text/grammar/grammar.h"

#include "text/grammar/compiled.h"

namespace chorus {

Grammar::Grammar(std::unique_ptr<const grammars::Compiled> compiled)
    : compiled_(std::move(compiled)) {}

Grammar::~Grammar() = default;

size_t Grammar::bytes() const {
  const grammars::Automaton& automaton = compiled_->automaton();
  return sizeof(*compiled_) + std::span(automaton.first_edge).size_bytes() +
         std::span(automaton.edges).size_bytes();
}

}  // namespace chorus
