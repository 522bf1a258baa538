// The parts of XGrammar's structural tags from which the grammars of calls are built.
#pragma once

#include <string_view>

#include "util/json.h"

namespace chorus::reply {

// `type` is "sequence" or "or".
Json Listing(std::string_view type, Json elements);
// `type` is "optional" or "star".
Json Repeated(std::string_view type, Json content);
Json Literal(std::string_view text);
Json PatternFormat(std::string_view pattern);

// In these two, `schema` is a part of `root`, which is as from JsonSchema::for_grammar.
Json JsonFormat(const Json& schema, const Json& root);
// What its "$ref" points at, or else itself.
Json ResolveReference(const Json& schema, const Json& root);

}  // namespace chorus::reply
