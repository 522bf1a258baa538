// The values of `format` that are asserted.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace chorus::schema {

struct Format {
  std::string name;
  // What the mask allows: valid strings only, leaving out oddities that pydantic refuses. Anchored.
  // Empty if no pattern describes the format.
  std::string mask_pattern;
  // Whether all that `mask_pattern` matches is valid.
  bool mask_suffices = true;
  // Answers as SearchPattern::Search does.
  std::function<std::optional<bool>(std::string_view text, int64_t& steps_left)> accepts;
  const char* keyword = "format";
};

// What draft 7 means by contentEncoding "base64", contentMediaType "application/json", or both.
// Later drafts only describe a string with them.
const Format& ContentFormat(bool is_base64, bool is_json);

// Null for one that is not asserted.
const Format* FindFormat(std::string_view name);

std::span<const std::string> FormatNames();

// Whether OpenAPI or pydantic uses this name just to describe a value, as with "int32" or "path".
bool IsDescriptiveFormat(std::string_view name);

}  // namespace chorus::schema
