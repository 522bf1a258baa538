// Parses Jinja's expressions, by recursive descent.
#pragma once

#include <string>

#include "text/chat/jinja/syntax.h"
#include "text/chat/jinja/token_cursor.h"

namespace chorus::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(TokenCursor& tokens) : tokens_(tokens) {}

  ExpressionPtr Parse();
  // Commas make a tuple without brackets. Tags with an `if` of their own allow none in here.
  ExpressionPtr ParseTuple(bool allow_if);
  // What `for` and `set` assign to: a name, or a tuple of targets.
  ExpressionPtr ParseTarget(bool allow_namespace);
  ExpressionPtr ParseVariable();
  // One filter, from its name on.
  ExpressionPtr ParseFilter(ExpressionPtr subject);

  ExpressionPtr Make(Expression::Type type, std::string name = "") const;
  ExpressionPtr MakeString(std::string text) const;

 private:
  template <typename... Operands>
  ExpressionPtr Combine(Expression::Type type, Operands... operands) const;
  ExpressionPtr MakeConstant(const Value& constant) const;
  template <typename ParseItem>
  ExpressionPtr ParseCommaSeparated(const ParseItem& parse_item);
  template <typename ParseItem>
  void ParseUntil(std::string_view closer, const ParseItem& parse_item);

  ExpressionPtr ParseOr();
  ExpressionPtr ParseAnd();
  ExpressionPtr ParseNot();
  ExpressionPtr ParseComparison();
  ExpressionPtr ParseBinary(int level);
  ExpressionPtr ParseFiltered();
  ExpressionPtr ParseUnary();
  ExpressionPtr ParsePostfix(ExpressionPtr object);
  ExpressionPtr ParsePrimary();
  ExpressionPtr ParseBrackets();
  ExpressionPtr ParseAttribute(ExpressionPtr object);
  ExpressionPtr ParseSubscript(ExpressionPtr object);
  ExpressionPtr ParseTest(ExpressionPtr subject);
  ExpressionPtr ParseCall(ExpressionPtr function);
  void ParseArguments(Expression& call);
  std::string ParseDottedName();

  TokenCursor& tokens_;
};

}  // namespace chorus::jinja
