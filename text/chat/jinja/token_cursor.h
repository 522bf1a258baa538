// The parsers' place in a list of tokens.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "text/chat/jinja/lexer.h"

namespace chorus::jinja {

class TokenCursor {
 public:
  // `line` follows the cursor, so that it says where an error arose.
  TokenCursor(std::span<const Token> tokens, int& line) : tokens_(tokens), line_(line) {
    line_ = Peek().line;
  }

  int line() const { return line_; }

  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }

  const Token& Take() {
    const Token& token = Peek();
    ++position_;
    line_ = token.line;
    return token;
  }

  bool At(Token::Type type) const { return Peek().type == type; }

  // `word` is a name or a symbol.
  bool At(std::string_view word, size_t ahead = 0) const {
    const Token& token = Peek(ahead);
    return (token.type == Token::Type::kName || token.type == Token::Type::kSymbol) &&
           token.text == word;
  }

  bool Skip(std::string_view word) {
    if (!At(word)) return false;
    Take();
    return true;
  }

  void Expect(std::string_view word) {
    if (!Skip(word)) FailExpecting(std::string("'").append(word).append("'"));
  }

  const std::string& Expect(Token::Type type, std::string_view description) {
    if (!At(type)) FailExpecting(description);
    return Take().text;
  }

  [[noreturn]] void FailExpecting(std::string_view description) {
    if (At(Token::Type::kEnd)) Fail("expected ", description, " before the end of the template");
    Fail("expected ", description, ", not '", Take().text, "'");
  }

  // To be held by each recursive rule.
  DepthGuard Nest() { return {depth_, kMaxSyntaxDepth}; }

 private:
  std::span<const Token> tokens_;
  int& line_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace chorus::jinja
