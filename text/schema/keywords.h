// The keywords of JSON Schema: which drafts have each, and where subschemas are.
#pragma once

#include <string>
#include <string_view>

namespace chorus::schema {

// kUnstated is 2020-12, with the older spellings that cannot be mistaken.
enum class Draft { k4, k6, k7, k2019, k2020, kUnstated };

struct Keyword {
  enum Holds { kNothingToCheck, kAssertion, kSchemas, kSchemasByName };

  std::string_view name;
  Holds holds;  // kSchemas is one schema or a list of them
  Draft since = Draft::k4;
};

// Null if no draft has it.
const Keyword* FindKeyword(std::string_view name);

// "; did you mean KEYWORD?" if `name` looks like a slip for a keyword that checks something.
std::string SuggestKeyword(std::string_view name);

}  // namespace chorus::schema
