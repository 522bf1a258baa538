// Writes settings as the YAML that Bridge reads.
#pragma once

#include <string>
#include <string_view>

#include "util/json.h"

namespace chorus::convert {

std::string YamlText(const Json& value);

// The number with the fewest digits that rounds to `value`.
double Shortest(float value);

// The full path of one of Bridge's classes or functions.
std::string InBridge(std::string_view name);

// How Bridge refers to a function or a dtype.
inline Json Reference(std::string_view name) { return {{"_call_", false}, {"_target_", name}}; }

}  // namespace chorus::convert
