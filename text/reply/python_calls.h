// Reads calls in Python's syntax: the content parser "python-call-list".
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus::reply {

// "[tide(port='Brest')]" gives [{"name": "tide", "arguments": {"port": "Brest"}}]. Arguments have
// keywords, and their values are literals.
absl::StatusOr<Json> ParsePythonCalls(std::string_view text);
// The same for calls that only white space sets apart, as OLMo 3 writes them. An integer may have
// any size.
absl::StatusOr<Json> ParsePythonCallLines(std::string_view text);

}  // namespace chorus::reply
