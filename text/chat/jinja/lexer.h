// Cuts a template into tokens, as Jinja does with trim_blocks and lstrip_blocks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/chat/jinja/value.h"

namespace chorus::jinja {

struct Token {
  enum class Type {
    kText,
    kOutputBegin,
    kOutputEnd,
    kTagBegin,
    kTagEnd,
    kName,
    kSymbol,
    kString,
    kNumber,
    kEnd,
  };

  Type type;
  int line;
  std::string text;  // a string's, with its escapes decoded
  Value number;
};

// The last token is kEnd. If this throws, `line` says where.
std::vector<Token> Tokenize(std::string_view source, int& line);

}  // namespace chorus::jinja
