// Parses JSON that every other parser would read in the same way.
#pragma once

#include <string_view>

#include "util/json.h"

namespace chorus::schema {

// Unlike ParseJson, refuses NaN, Infinity, a repeated key and a byte order mark. Keeps long
// integers.
absl::StatusOr<Json> ParseStrictJson(std::string_view text);

}  // namespace chorus::schema
