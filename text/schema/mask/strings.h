// The schema that XGrammar gets for a string.
#pragma once

#include <optional>
#include <span>

#include "text/schema/mask/context.h"
#include "text/schema/node.h"

namespace chorus::schema {

// All that some nodes ask of a string.
struct StringRules {
  CountRange length;
  std::vector<const SearchPattern*> patterns;
  std::vector<const Format*> formats;

  static StringRules Of(std::span<const Node* const> nodes);
  // Equal for equal rules.
  std::string Key() const;
};

// Nothing if no string obeys the rules.
std::optional<Json> StringSchema(const StringRules& rules, MaskContext& context);

}  // namespace chorus::schema
