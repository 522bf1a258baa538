// Gives each variable of a template its slot, by Jinja's scoping rules.
//
// The template, each pass of a loop, and each macro, `with`, `set` or `filter` block is a scope;
// `if` is not. A name that a scope assigns anywhere is local to it throughout. It starts as a copy
// of the enclosing scope's variable, if there is one; else as the caller's input, unless the first
// thing that the scope does with it is to assign it unconditionally.
#pragma once

#include "text/chat/jinja/syntax.h"

namespace chorus::jinja {

// If this throws, `line` says where.
Program ResolveScopes(Block body, int& line);

}  // namespace chorus::jinja
