// What a Grammar holds.
#pragma once

#include <xgrammar/compiler.h>

namespace chorus::grammars {

struct Compiled {
  xgrammar::CompiledGrammar grammar;
};

}  // namespace chorus::grammars
