// The grammar of a call's arguments, where each stands between tags and a string has no quotes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "util/json.h"

namespace chorus::reply {

// One argument is written: `before_key`, its key, `before_value`, its value, and `after_value`.
struct XmlArgumentSyntax {
  std::string before_key;
  std::string before_value;
  std::string after_value;
};

// Appends to `formats` those for a piece of markup.
using AppendMarkup = absl::FunctionRef<void(std::string_view markup, Json& formats)>;

// A format of XGrammar's structural tags. XGrammar has styles for these syntaxes too, but they let
// a string take white space around it and the closing tag inside it, and so it is read back as
// another. None unless `parameters`, as from JsonSchema::for_grammar, only lists properties.
std::optional<Json> XmlArgumentsFormat(const XmlArgumentSyntax& syntax, const Json& parameters,
                                       AppendMarkup append_markup);

}  // namespace chorus::reply
