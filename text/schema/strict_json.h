// Parses JSON as RFC 8259 defines it.
#pragma once

#include <string_view>

#include "util/json.h"

namespace chorus::schema {

// Unlike ParseJson, refuses NaN, Infinity and a byte order mark. Keeps long integers. No mask can
// keep a model from repeating a key, which then has its last value, as in Python.
absl::StatusOr<Json> ParseStrictJson(std::string_view text);

}  // namespace chorus::schema
