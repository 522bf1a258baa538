#include "text/chat/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "text/chat/jinja/builtins.h"

namespace chorus::jinja {
namespace {

using Type = Expression::Type;

struct BinarySymbol {
  std::string_view symbol;
  Operator op;
  int level;  // a higher one binds more tightly
};

constexpr int kBinaryLevels = 4;
constexpr auto kBinarySymbols = std::to_array<BinarySymbol>({
    {"+", Operator::kAdd, 0},
    {"-", Operator::kSubtract, 0},
    {"~", Operator::kConcatenate, 1},
    {"*", Operator::kMultiply, 2},
    {"/", Operator::kDivide, 2},
    {"//", Operator::kFloorDivide, 2},
    {"%", Operator::kModulo, 2},
    {"**", Operator::kPower, 3},
});

// A chain such as `a + b + c` deepens the tree without any recursion in the parser.
void AddOperand(Expression& parent, ExpressionPtr operand) {
  parent.height = std::max(parent.height, operand->height + 1);
  if (parent.height > kMaxExpressionHeight) {
    FailLimit("an expression chains more than ", std::to_string(kMaxExpressionHeight), " steps");
  }
  parent.operands.push_back(std::move(operand));
}

std::optional<Comparison> TakeComparison(TokenCursor& tokens) {
  // In the order of the enum.
  static constexpr std::array kSymbols = {"==", "!=", "<", "<=", ">", ">=", "in"};
  for (size_t i = 0; i < kSymbols.size(); ++i) {
    if (tokens.Skip(kSymbols[i])) return static_cast<Comparison>(i);
  }
  if (!tokens.At("not") || !tokens.At("in", 1)) return std::nullopt;
  tokens.Take();
  tokens.Take();
  return Comparison::kNotIn;
}

std::optional<Value> NamedConstant(std::string_view name) {
  if (name == "true" || name == "True") return Value::Bool(true);
  if (name == "false" || name == "False") return Value::Bool(false);
  if (name == "none" || name == "None") return Value::None();
  return std::nullopt;
}

}  // namespace

ExpressionPtr ExpressionParser::Make(Type type, std::string name) const {
  auto expression = std::make_unique<Expression>();
  expression->type = type;
  expression->line = tokens_.line();
  expression->name = std::move(name);
  expression->constant = Value::Borrow(expression->name);
  return expression;
}

ExpressionPtr ExpressionParser::MakeString(std::string text) const {
  return Make(Type::kConstant, std::move(text));
}

ExpressionPtr ExpressionParser::MakeConstant(const Value& constant) const {
  ExpressionPtr expression = Make(Type::kConstant);
  expression->constant = constant;
  return expression;
}

template <typename... Operands>
ExpressionPtr ExpressionParser::Combine(Type type, Operands... operands) const {
  ExpressionPtr expression = Make(type);
  (AddOperand(*expression, std::move(operands)), ...);
  return expression;
}

template <typename ParseItem>
ExpressionPtr ExpressionParser::ParseCommaSeparated(const ParseItem& parse_item) {
  ExpressionPtr first = parse_item();
  if (!tokens_.At(",")) return first;
  ExpressionPtr tuple = Combine(Type::kTuple, std::move(first));
  while (tokens_.Skip(",") && !tokens_.At(Token::Type::kOutputEnd) &&
         !tokens_.At(Token::Type::kTagEnd) && !tokens_.At(")")) {
    AddOperand(*tuple, parse_item());
  }
  return tuple;
}

template <typename ParseItem>
void ExpressionParser::ParseUntil(std::string_view closer, const ParseItem& parse_item) {
  while (!tokens_.At(closer)) {
    parse_item();
    if (!tokens_.Skip(",")) break;
  }
  tokens_.Expect(closer);
}

ExpressionPtr ExpressionParser::ParseTuple(bool allow_if) {
  return ParseCommaSeparated([&] { return allow_if ? Parse() : ParseOr(); });
}

ExpressionPtr ExpressionParser::ParseVariable() {
  const std::string& name = tokens_.Expect(Token::Type::kName, "a name");
  if (NamedConstant(name)) Fail("cannot assign to '", name, "'");
  return Make(Type::kVariable, name);
}

ExpressionPtr ExpressionParser::ParseTarget(bool allow_namespace) {
  const DepthGuard guard = tokens_.Nest();
  return ParseCommaSeparated([&] {
    if (tokens_.Skip("(")) {
      ExpressionPtr inner = ParseTarget(/*allow_namespace=*/false);
      tokens_.Expect(")");
      return inner;
    }
    ExpressionPtr variable = ParseVariable();
    if (!allow_namespace || !tokens_.Skip(".")) return variable;
    ExpressionPtr attribute = Make(Type::kAttribute, tokens_.Expect(Token::Type::kName, "a name"));
    AddOperand(*attribute, std::move(variable));
    return attribute;
  });
}

ExpressionPtr ExpressionParser::Parse() {
  const DepthGuard guard = tokens_.Nest();
  ExpressionPtr result = ParseOr();
  while (tokens_.Skip("if")) {
    ExpressionPtr condition = ParseOr();
    result = Combine(Type::kConditional, std::move(condition), std::move(result));
    if (tokens_.Skip("else")) AddOperand(*result, Parse());
  }
  return result;
}

ExpressionPtr ExpressionParser::ParseOr() {
  ExpressionPtr left = ParseAnd();
  while (tokens_.Skip("or")) left = Combine(Type::kOr, std::move(left), ParseAnd());
  return left;
}

ExpressionPtr ExpressionParser::ParseAnd() {
  ExpressionPtr left = ParseNot();
  while (tokens_.Skip("and")) left = Combine(Type::kAnd, std::move(left), ParseNot());
  return left;
}

ExpressionPtr ExpressionParser::ParseNot() {
  if (!tokens_.Skip("not")) return ParseComparison();
  const DepthGuard guard = tokens_.Nest();
  return Combine(Type::kNot, ParseNot());
}

ExpressionPtr ExpressionParser::ParseComparison() {
  ExpressionPtr first = ParseBinary(0);
  std::optional<Comparison> comparison = TakeComparison(tokens_);
  if (!comparison) return first;
  ExpressionPtr chain = Combine(Type::kCompare, std::move(first));
  for (; comparison; comparison = TakeComparison(tokens_)) {
    chain->comparisons.push_back(*comparison);
    AddOperand(*chain, ParseBinary(0));
  }
  return chain;
}

ExpressionPtr ExpressionParser::ParseBinary(int level) {
  if (level == kBinaryLevels) return ParseFiltered();
  ExpressionPtr left = ParseBinary(level + 1);
  while (true) {
    const auto found = std::ranges::find_if(kBinarySymbols, [&](const BinarySymbol& binary) {
      return binary.level == level && tokens_.At(binary.symbol);
    });
    if (found == kBinarySymbols.end()) return left;
    tokens_.Take();
    left = Combine(Type::kBinary, std::move(left), ParseBinary(level + 1));
    left->op = found->op;
  }
}

ExpressionPtr ExpressionParser::ParseFiltered() {
  ExpressionPtr result = ParseUnary();
  while (true) {
    if (tokens_.Skip("|")) {
      result = ParseFilter(std::move(result));
    } else if (tokens_.Skip("is")) {
      result = ParseTest(std::move(result));
    } else if (tokens_.At("(")) {
      result = ParseCall(std::move(result));
    } else {
      return result;
    }
  }
}

ExpressionPtr ExpressionParser::ParseUnary() {
  if (!tokens_.At("-") && !tokens_.At("+")) return ParsePostfix(ParsePrimary());
  const DepthGuard guard = tokens_.Nest();
  const Type type = tokens_.Take().text == "-" ? Type::kNegative : Type::kPositive;
  return Combine(type, ParseUnary());
}

ExpressionPtr ExpressionParser::ParsePostfix(ExpressionPtr object) {
  while (true) {
    if (tokens_.Skip(".")) {
      object = ParseAttribute(std::move(object));
    } else if (tokens_.Skip("[")) {
      object = ParseSubscript(std::move(object));
    } else if (tokens_.At("(")) {
      object = ParseCall(std::move(object));
    } else {
      return object;
    }
  }
}

ExpressionPtr ExpressionParser::ParsePrimary() {
  if (tokens_.At(Token::Type::kName)) {
    const std::string& name = tokens_.Take().text;
    if (name == "self") FailUnsupported("the variable 'self'");
    const std::optional<Value> constant = NamedConstant(name);
    return constant ? MakeConstant(*constant) : Make(Type::kVariable, name);
  }
  if (tokens_.At(Token::Type::kNumber)) return MakeConstant(tokens_.Take().number);
  if (!tokens_.At(Token::Type::kString)) return ParseBrackets();
  std::string text;
  while (tokens_.At(Token::Type::kString)) text += tokens_.Take().text;
  return MakeString(std::move(text));
}

ExpressionPtr ExpressionParser::ParseBrackets() {
  ExpressionPtr result;
  if (tokens_.Skip("(")) {
    result = tokens_.At(")") ? Make(Type::kTuple) : ParseTuple(/*allow_if=*/true);
    tokens_.Expect(")");
  } else if (tokens_.Skip("[")) {
    result = Make(Type::kList);
    ParseUntil("]", [&] { AddOperand(*result, Parse()); });
  } else if (tokens_.Skip("{")) {
    result = Make(Type::kDict);
    ParseUntil("}", [&] {
      AddOperand(*result, Parse());
      tokens_.Expect(":");
      AddOperand(*result, Parse());
    });
  } else {
    tokens_.FailExpecting("an expression");
  }
  return result;
}

ExpressionPtr ExpressionParser::ParseAttribute(ExpressionPtr object) {
  if (tokens_.Peek().number.is(Kind::kInt)) {
    return Combine(Type::kItem, std::move(object), ParsePrimary());
  }
  ExpressionPtr attribute = Make(Type::kAttribute, tokens_.Expect(Token::Type::kName, "a name"));
  AddOperand(*attribute, std::move(object));
  return attribute;
}

ExpressionPtr ExpressionParser::ParseSubscript(ExpressionPtr object) {
  const auto parse_bound = [&] {
    return tokens_.At(":") || tokens_.At("]") ? MakeConstant(Value::None()) : Parse();
  };
  ExpressionPtr first =
      tokens_.At("]") ? Make(Type::kTuple) : ParseCommaSeparated([&] { return parse_bound(); });
  ExpressionPtr result =
      Combine(tokens_.At(":") ? Type::kSlice : Type::kItem, std::move(object), std::move(first));
  if (tokens_.Skip(":")) {
    AddOperand(*result, parse_bound());
    AddOperand(*result, tokens_.Skip(":") ? parse_bound() : MakeConstant(Value::None()));
  }
  tokens_.Expect("]");
  return result;
}

std::string ExpressionParser::ParseDottedName() {
  std::string name = tokens_.Expect(Token::Type::kName, "a name");
  while (tokens_.Skip(".")) name.append(".").append(tokens_.Expect(Token::Type::kName, "a name"));
  return name;
}

ExpressionPtr ExpressionParser::ParseFilter(ExpressionPtr subject) {
  ExpressionPtr filter = Make(Type::kFilter, ParseDottedName());
  filter->builtin = FindFilter(filter->name);
  AddOperand(*filter, std::move(subject));
  if (tokens_.At("(")) ParseArguments(*filter);
  return filter;
}

ExpressionPtr ExpressionParser::ParseTest(ExpressionPtr subject) {
  const bool negated = tokens_.Skip("not");
  ExpressionPtr test = Make(Type::kTest, ParseDottedName());
  test->builtin = FindTest(test->name);
  AddOperand(*test, std::move(subject));
  const bool at_word = tokens_.At(Token::Type::kName) && !tokens_.At("else") && !tokens_.At("or") &&
                       !tokens_.At("and");
  if (tokens_.At("is")) Fail("tests cannot be chained with 'is'");
  if (tokens_.At("(")) {
    ParseArguments(*test);
  } else if (at_word || tokens_.At(Token::Type::kString) || tokens_.At(Token::Type::kNumber) ||
             tokens_.At("[") || tokens_.At("{")) {
    AddOperand(*test, ParsePostfix(ParsePrimary()));
  }
  if (negated) return Combine(Type::kNot, std::move(test));
  return test;
}

ExpressionPtr ExpressionParser::ParseCall(ExpressionPtr function) {
  ExpressionPtr call = Combine(Type::kCall, std::move(function));
  ParseArguments(*call);
  return call;
}

void ExpressionParser::ParseArguments(Expression& call) {
  tokens_.Expect("(");
  std::set<std::string_view> keywords;
  ParseUntil(")", [&] {
    std::string_view keyword;
    if (tokens_.At("*") || tokens_.At("**")) {
      keyword = tokens_.Take().text;
    } else if (tokens_.At(Token::Type::kName) && tokens_.At("=", 1)) {
      keyword = tokens_.Take().text;
      tokens_.Take();
    }
    if (keywords.contains("**") || (keyword.empty() && !keywords.empty())) {
      Fail("the arguments of a call are out of order");
    }
    if (!keyword.empty() && !keywords.insert(keyword).second) {
      Fail("the argument '", keyword, "' is repeated");
    }
    AddOperand(call, Parse());
    call.operands.back()->keyword = keyword;
  });
}

}  // namespace chorus::jinja
