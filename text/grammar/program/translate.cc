#include "text/grammar/program/translate.h"

#include <grammar_builder.h>
#include <grammar_functor.h>
#include <support/json_parse.h>

#include <algorithm>
#include <stdexcept>

#include "text/grammar/program/regex.h"
#include "text/grammar/program/repair.h"
#include "text/grammar/program/xgrammar_log.h"

namespace chorus::grammars {
namespace {

using Kind = GrammarSource::Kind;

xgrammar::Grammar FromRegex(const std::string& regex) {
  // Grammar::FromRegex uses an older parser, which misreads such escapes as [\^a] and \x41B.
  xgrammar::GrammarBuilder builder;
  return builder.Get(builder.AddRule("root", builder.AddRegex(RegexForXGrammar(regex))));
}

xgrammar::Grammar FromChoices(const std::string& text) {
  picojson::value list;
  const auto is_string = [](const picojson::value& value) { return value.is<std::string>(); };
  if (!xgrammar::ParseJSON(list, text).empty() || !list.is<picojson::array>() ||
      list.get<picojson::array>().empty() ||
      !std::ranges::all_of(list.get<picojson::array>(), is_string)) {
    throw std::runtime_error("the choices must be a JSON list of one or more strings");
  }
  xgrammar::GrammarBuilder builder;
  std::vector<int32_t> choices;
  for (const picojson::value& value : list.get<picojson::array>()) {
    const std::string& choice = value.get<std::string>();
    choices.push_back(choice.empty() ? builder.AddEmptyStr() : builder.AddByteString(choice));
  }
  return xgrammar::GrammarNormalizer::Apply(
      builder.Get(builder.AddRule("root", builder.AddChoices(choices))));
}

// GBNF has a line that starts with `name ::=`, and Lark has none.
bool IsGbnf(std::string_view text) {
  for (size_t at = text.find("::="); at != std::string_view::npos; at = text.find("::=", at + 1)) {
    const size_t before = text.substr(0, at).find_last_of("\n:\"/#");
    if (before == std::string_view::npos || text[before] == '\n') return true;
  }
  return false;
}

xgrammar::Grammar FromStructuralTag(const std::string& text) {
  auto result = xgrammar::Grammar::FromStructuralTag(text);
  if (const auto* error = std::get_if<xgrammar::StructuralTagError>(&result))
    throw std::runtime_error(std::visit([](const auto& cause) { return cause.what(); }, *error));
  return std::get<xgrammar::Grammar>(result);
}

xgrammar::Grammar Read(Kind kind, const std::string& text) {
  switch (kind) {
    case Kind::kJsonSchema:
      return xgrammar::Grammar::FromJSONSchema(
          text, /*any_whitespace=*/false, /*indent=*/std::nullopt,
          /*separators=*/std::pair(", ", ": "), /*strict_mode=*/true);
    case Kind::kRegex:
      return FromRegex(text);
    case Kind::kOneOf:
      return FromChoices(text);
    case Kind::kEbnf:
      return IsGbnf(text) ? xgrammar::Grammar::FromEBNF(text) : xgrammar::Grammar::FromLark(text);
    case Kind::kStructuralTag:
      break;
  }
  return FromStructuralTag(text);
}

}  // namespace

xgrammar::Grammar Translate(Kind kind, const std::string& text) {
  TakeWarning();
  // XGrammar's other passes only serve its own matcher. One of them unrolls repetitions.
  xgrammar::Grammar grammar = xgrammar::DeadCodeEliminator::Apply(Repair(Read(kind, text), kind));
  xgrammar::GrammarFSMBuilder::Apply(&grammar);
  // It warns of what it ignores. What it ignores in a schema is checked after generating.
  if (const std::string warning = TakeWarning(); !warning.empty() && !HasSchemas(kind))
    throw std::runtime_error("XGrammar cannot enforce all of it: " + warning);
  return grammar;
}

}  // namespace chorus::grammars
