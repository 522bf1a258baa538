#include "text/grammar/program/regex.h"

#include <fsm_builder.h>

#include <cctype>
#include <stdexcept>
#include <string_view>

#include "text/grammar/program/xgrammar_log.h"

namespace chorus::grammars {
namespace {

[[noreturn]] void RefuseInRegex(std::string_view feature) {
  throw std::runtime_error(std::string(feature) + " is not supported in a regex");
}

// The length of the escape that `rest` starts with, as far as it could be taken for something else.
size_t EscapeLength(std::string_view rest) {
  constexpr std::string_view kKnown = "dDwWsSfnrtvaebxuc0";
  const unsigned char letter = rest.size() > 1 ? rest[1] : '\\';
  if (std::isalnum(letter) && kKnown.find(letter) == std::string_view::npos)
    RefuseInRegex("the escape " + std::string(rest.substr(0, 2)));
  if (letter == '0' && rest.size() > 2 && rest[2] >= '0' && rest[2] <= '9')
    RefuseInRegex("an octal escape");
  return rest.starts_with("\\u{") ? rest.find('}') + 1 : 2;
}

// The length of the [...] that `rest` starts with.
size_t ClassLength(std::string_view rest) {
  size_t length = 1;
  while (length < rest.size() && rest[length] != ']') {
    const std::string_view inner = rest.substr(length);
    if (inner.starts_with("[:") && inner.size() > 2 && std::isalpha(inner[2] & 0xFF))
      RefuseInRegex("a POSIX class such as [:alpha:]");
    length += inner[0] == '\\' ? EscapeLength(inner) : 1;
  }
  return length + 1;
}

}  // namespace

std::string RegexForXGrammar(const std::string& regex) {
  // Errors of syntax come first, while their positions are those of the user's text.
  auto parsed = xgrammar::RegexFSMBuilder::MatchesEmpty(regex);
  if (parsed.IsErr()) throw std::move(parsed).UnwrapErr();
  TakeWarning();  // what it warns of is handled below

  std::string_view rest = regex;
  std::string result;
  if (rest.starts_with("(?i)")) {
    result = rest.substr(0, 4);
    rest.remove_prefix(4);
  }
  int depth = 0;
  bool starts_alternative = true;  // of the whole regex
  bool follows_quantifier = false;
  while (!rest.empty()) {
    const char first = rest[0];
    const size_t length = first == '\\' ? EscapeLength(rest) : first == '[' ? ClassLength(rest) : 1;
    if (rest.starts_with("(?=") || rest.starts_with("(?!")) RefuseInRegex("a lookahead");
    if (first == '+' && follows_quantifier) RefuseInRegex("a possessive quantifier");
    if (first == '^') {
      if (!starts_alternative) RefuseInRegex("^ in the middle or in a group");
    } else if (first == '$') {
      if (depth > 0 || (rest != "$" && !rest.starts_with("$|")))
        RefuseInRegex("$ in the middle or in a group");
    } else if (first == '.') {
      result += R"([^\n\r\u2028\u2029])";  // XGrammar's dot takes line breaks too
    } else {
      result += rest.substr(0, length);
    }
    depth += (first == '(') - (first == ')');
    starts_alternative = first == '|' && depth == 0;
    follows_quantifier = first == '*' || first == '+' || first == '?' || first == '}';
    rest.remove_prefix(std::min(length, rest.size()));
  }
  return result;
}

}  // namespace chorus::grammars
