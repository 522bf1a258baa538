#include "text/grammar/program/regex.h"

#include <fsm_builder.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <vector>

#include "text/grammar/program/xgrammar_log.h"
#include "util/utf8.h"

namespace chorus::grammars {
namespace {

bool IsQuantifier(std::string_view piece) {
  return std::string_view("*+?{").find(piece[0]) != std::string_view::npos;
}

size_t LengthThrough(std::string_view rest, std::string_view last) {
  return std::min(rest.find_first_of(last), rest.size() - 1) + 1;
}

// Of the escape or the character that `rest` starts with.
size_t CharacterLength(std::string_view rest) {
  if (rest.starts_with("\\u{")) return LengthThrough(rest, "}");
  size_t length = rest.starts_with("\\u")   ? 6
                  : rest.starts_with("\\x") ? 4
                  : rest.starts_with("\\c") ? 3
                  : rest.starts_with("\\")  ? 2
                                            : 1;
  while (length < rest.size() && IsContinuation(rest[length])) ++length;
  return length;
}

// Removes the first piece from `rest`, which is not empty: a character, a class, a quantifier with
// its ? if it is lazy, or what opens a group.
std::string_view TakePiece(std::string_view& rest) {
  size_t length = CharacterLength(rest);
  if (rest[0] == '[') {
    while (length < rest.size() && rest[length] != ']')
      length += CharacterLength(rest.substr(length));
    ++length;
  } else if (rest.starts_with("(?")) {
    length = LengthThrough(rest, ":=!>)");
  } else if (IsQuantifier(rest)) {
    if (rest[0] == '{') length = LengthThrough(rest, "}");
    if (rest.substr(length).starts_with('?')) ++length;
  }
  const std::string_view piece = rest.substr(0, length);
  rest.remove_prefix(piece.size());
  return piece;
}

[[noreturn]] void RefuseInRegex(std::string_view feature) {
  throw std::runtime_error(std::string(feature) + " is not supported in a regex");
}

// XGrammar takes an escape that it doesn't know, such as \A, for the letter.
void CheckEscapes(std::string_view regex) {
  constexpr std::string_view kKnown = "dDwWsSfnrtvaebxuc0";
  for (size_t at = regex.find('\\'); at < regex.size() - 1; at = regex.find('\\', at + 2)) {
    const char letter = regex[at + 1];
    if (std::isalnum(letter & 0xFF) && kKnown.find(letter) == std::string_view::npos)
      RefuseInRegex("the escape " + std::string(regex.substr(at, 2)));
    if (letter == '0' && at + 2 < regex.size() && std::isdigit(regex[at + 2] & 0xFF))
      RefuseInRegex("an octal escape");
  }
}

}  // namespace

std::string RegexForXGrammar(const std::string& regex) {
  if (regex.empty()) return regex;
  CheckEscapes(regex);
  std::string result;
  int depth = 0;
  bool starts_alternative = true;  // of the whole regex
  for (std::string_view rest = regex; !rest.empty();) {
    const std::string_view piece = TakePiece(rest);
    if (piece == "(?=" || piece == "(?!") RefuseInRegex("a lookahead");
    if (IsQuantifier(piece) && rest.starts_with('+')) RefuseInRegex("a possessive quantifier");
    if (piece.starts_with('[') && piece.ends_with(":]") && piece.find("[:", 1) != piece.npos)
      RefuseInRegex("a POSIX class such as [:alpha:]");
    if (piece == "^") {
      if (!starts_alternative) RefuseInRegex("^ in the middle or in a group");
    } else if (piece == "$") {
      if (depth > 0 || (!rest.empty() && rest[0] != '|'))
        RefuseInRegex("$ in the middle or in a group");
    } else {
      result += piece == "." ? R"([^\n\r\u2028\u2029])" : piece;  // XGrammar's dot takes anything
    }
    if (piece == "(?i)") continue;
    depth += piece.starts_with('(') - (piece == ")");
    starts_alternative = piece == "|" && depth == 0;
  }

  // So that the position in an error of syntax is one in the user's text.
  auto parsed = xgrammar::RegexFSMBuilder::MatchesEmpty(regex);
  if (parsed.IsErr()) throw std::move(parsed).UnwrapErr();
  TakeWarning();  // of the anchors that are gone from the result
  return result;
}

std::string WithSafeQuantifiers(std::string_view regex) {
  std::string result;
  std::vector<size_t> groups;  // where the open ones start in `result`
  size_t atom = 0;             // likewise, what a quantifier would repeat
  for (std::string_view rest = regex; !rest.empty();) {
    const std::string_view piece = TakePiece(rest);
    if (piece[0] == '?') {
      result += "{0,1}";
    } else if (const size_t comma = piece.find(",}"); piece[0] == '{' && comma != piece.npos) {
      const std::string repeated = result.substr(atom);
      result.resize(atom);
      result.append("(").append(repeated).append(piece.substr(0, comma)).append("}");
      result.append(repeated).append("*)");
    } else {
      if (piece[0] == '(') groups.push_back(result.size());
      if (piece == ")" && !groups.empty()) {
        atom = groups.back();
        groups.pop_back();
      } else if (!IsQuantifier(piece)) {
        atom = result.size();
      }
      result += piece;
    }
  }
  return result;
}

}  // namespace chorus::grammars
