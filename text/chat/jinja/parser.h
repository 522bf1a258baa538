// Builds the tree of a template from its tokens.
#pragma once

#include <span>

#include "text/chat/jinja/lexer.h"
#include "text/chat/jinja/syntax.h"

namespace chorus::jinja {

// If this throws, `line` says where.
Block ParseTemplate(std::span<const Token> tokens, int& line);

}  // namespace chorus::jinja
