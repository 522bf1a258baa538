// The values of `format` that are asserted.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/schema/search_pattern.h"

namespace chorus::schema {

struct Format {
  std::string name;
  // What the mask allows: valid strings only, leaving out oddities that pydantic refuses. Anchored.
  // Empty if no pattern describes the format.
  std::string mask_pattern;
  // Whether all that `mask_pattern` matches is valid.
  bool mask_suffices = true;
  // What a valid string matches. Without one, the string is itself a regular expression.
  std::optional<SearchPattern> check;

  // As SearchPattern::Search.
  std::optional<bool> Accepts(std::string_view text, int64_t& steps_left) const;
};

// Null for one that is not asserted.
const Format* FindFormat(std::string_view name);

std::span<const std::string> FormatNames();

// Whether OpenAPI or pydantic uses this name just to describe a value, as with "int32" or "path".
bool IsDescriptiveFormat(std::string_view name);

}  // namespace chorus::schema
