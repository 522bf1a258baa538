// Reads calls in Python's syntax: the content parser "python-call-list".
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus::reply {

// "[tide(port='Brest')]" gives [{"name": "tide", "arguments": {"port": "Brest"}}]. Arguments have
// keywords, and their values are literals.
absl::StatusOr<Json> ParsePythonCalls(std::string_view text);

}  // namespace chorus::reply
