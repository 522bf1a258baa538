#include "text/chat/jinja/parser.h"

#include <algorithm>
#include <set>
#include <utility>

#include "text/chat/jinja/expression_parser.h"

namespace chorus::jinja {
namespace {

using Type = Statement::Type;
using Tags = std::initializer_list<std::string_view>;

class Parser {
 public:
  Parser(std::span<const Token> tokens, int& line) : tokens_(tokens, line), expressions_(tokens_) {}

  // Stops before the name of one of `end_tags`, or at the end if there are none.
  Block ParseStatements(Tags end_tags) {
    const DepthGuard guard = tokens_.Nest();
    Block block;
    while (!tokens_.At(Token::Type::kEnd)) {
      const Token& token = tokens_.Take();
      if (std::ranges::any_of(end_tags, [&](std::string_view tag) {
            return token.type == Token::Type::kTagBegin && tokens_.At(tag);
          })) {
        return block;
      }
      Statement& statement = block.statements.emplace_back(Type::kOutput, token.line);
      if (token.type == Token::Type::kText) {
        statement.value = expressions_.MakeString(token.text);
      } else if (token.type == Token::Type::kOutputBegin) {
        statement.value = expressions_.ParseTuple(/*allow_if=*/true);
        tokens_.Expect(Token::Type::kOutputEnd, "'}}'");
      } else {
        ParseTag(tokens_.Expect(Token::Type::kName, "the name of a tag"), statement);
        tokens_.Expect(Token::Type::kTagEnd, "'%}'");
      }
    }
    if (end_tags.size() > 0) {
      tokens_.FailExpecting(std::string("'").append(*end_tags.begin()).append("'"));
    }
    return block;
  }

 private:
  void ParseTag(std::string_view name, Statement& statement) {
    if (name == "if") return ParseIf(statement);
    if (name == "for") return ParseFor(statement);
    if (name == "set") return ParseSet(statement);
    if (name == "macro") return ParseMacro(statement);
    if (name == "call") return ParseCallBlock(statement);
    if (name == "filter") return ParseFilterBlock(statement);
    if (name == "with") return ParseWith(statement);
    if (name == "generation") return ParseGeneration(statement);
    if (name == "break" || name == "continue") {
      if (!in_loop_) Fail("'", name, "' is outside a loop");
      statement.type = name == "break" ? Type::kBreak : Type::kContinue;
      return;
    }
    if (name.starts_with("end") || name == "else" || name == "elif")
      Fail("unexpected '", name, "'");
    FailUnsupported("the tag '", name, "'");
  }

  // Adds the block between this tag and the next of `end_tags`, and returns that one's name.
  std::string_view ParseBody(Statement& statement, Tags end_tags, bool in_loop) {
    tokens_.Skip(":");
    tokens_.Expect(Token::Type::kTagEnd, "'%}'");
    const bool was_in_loop = std::exchange(in_loop_, in_loop);
    statement.blocks.push_back(ParseStatements(end_tags));
    in_loop_ = was_in_loop;
    return tokens_.Take().text;
  }

  void ParseIf(Statement& statement) {
    statement.type = Type::kIf;
    std::string_view next = "elif";
    while (next == "elif") {
      statement.values.push_back(expressions_.ParseTuple(/*allow_if=*/false));
      next = ParseBody(statement, {"endif", "elif", "else"}, in_loop_);
    }
    if (next == "else") ParseBody(statement, {"endif"}, in_loop_);
  }

  void ParseFor(Statement& statement) {
    statement.type = Type::kFor;
    statement.loop = expressions_.Make(Expression::Type::kVariable, "loop");
    statement.target = expressions_.ParseTarget(/*allow_namespace=*/false);
    tokens_.Expect("in");
    statement.value = expressions_.ParseTuple(/*allow_if=*/false);
    if (tokens_.Skip("if")) statement.condition = expressions_.Parse();
    if (tokens_.At("recursive")) FailUnsupported("a recursive loop");
    if (ParseBody(statement, {"endfor", "else"}, /*in_loop=*/true) == "else") {
      ParseBody(statement, {"endfor"}, in_loop_);
    }
    statement.blocks.resize(3);
  }

  void ParseSet(Statement& statement) {
    statement.target = expressions_.ParseTarget(/*allow_namespace=*/true);
    if (tokens_.Skip("=")) {
      statement.type = Type::kSet;
      statement.value = expressions_.ParseTuple(/*allow_if=*/true);
    } else {
      ParseCapture(statement, expressions_.Make(Expression::Type::kBlockText), "endset");
    }
  }

  void ParseFilterBlock(Statement& statement) {
    ExpressionPtr text = expressions_.Make(Expression::Type::kBlockText);
    ParseCapture(statement, expressions_.ParseFilter(std::move(text)), "endfilter");
  }

  void ParseCapture(Statement& statement, ExpressionPtr value, std::string_view end_tag) {
    statement.type = Type::kCapture;
    while (tokens_.Skip("|")) value = expressions_.ParseFilter(std::move(value));
    statement.value = std::move(value);
    ParseBody(statement, {end_tag}, in_loop_);
  }

  void ParseWith(Statement& statement) {
    statement.type = Type::kWith;
    statement.target = expressions_.Make(Expression::Type::kTuple);
    while (!tokens_.At(Token::Type::kTagEnd)) {
      if (!statement.values.empty()) tokens_.Expect(",");
      statement.target->operands.push_back(expressions_.ParseTarget(/*allow_namespace=*/false));
      tokens_.Expect("=");
      statement.values.push_back(expressions_.Parse());
    }
    ParseBody(statement, {"endwith"}, in_loop_);
  }

  // transformers marks the assistant's text with this tag. To a prompt it is only a scope.
  void ParseGeneration(Statement& statement) {
    statement.type = Type::kWith;
    statement.target = expressions_.Make(Expression::Type::kTuple);
    ParseBody(statement, {"endgeneration"}, /*in_loop=*/false);
  }

  void ParseMacro(Statement& statement) {
    statement.type = Type::kMacro;
    statement.target = expressions_.ParseVariable();
    statement.macro = std::make_unique<MacroSignature>(statement.target->name);
    ParseParameters(*statement.macro);
    ParseBody(statement, {"endmacro"}, /*in_loop=*/false);
  }

  void ParseCallBlock(Statement& statement) {
    statement.type = Type::kCallBlock;
    statement.macro = std::make_unique<MacroSignature>("caller");
    if (tokens_.At("(")) ParseParameters(*statement.macro);
    statement.value = expressions_.Parse();
    if (statement.value->type != Expression::Type::kCall) Fail("'call' needs a call");
    ParseBody(statement, {"endcall"}, /*in_loop=*/false);
  }

  void ParseParameters(MacroSignature& macro) {
    tokens_.Expect("(");
    std::set<std::string_view> names;
    while (!tokens_.Skip(")")) {
      if (!names.empty()) tokens_.Expect(",");
      const std::string& name = macro.parameters.emplace_back(expressions_.ParseVariable())->name;
      if (!names.insert(name).second) Fail("the parameter '", name, "' is repeated");
      const bool needs_default = !macro.defaults.empty() && macro.defaults.back() != nullptr;
      macro.defaults.push_back(tokens_.Skip("=") ? expressions_.Parse() : nullptr);
      if (needs_default && !macro.defaults.back()) Fail("'", name, "' needs a default value");
    }
  }

  TokenCursor tokens_;
  ExpressionParser expressions_;
  bool in_loop_ = false;
};

}  // namespace

Block ParseTemplate(std::span<const Token> tokens, int& line) {
  return Parser(tokens, line).ParseStatements({});
}

}  // namespace chorus::jinja
