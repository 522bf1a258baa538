// Rewrites a regular expression from Oniguruma's dialect, that of tokenizer.json, to PCRE2's.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace chorus::tokenization {

// Syntax that the two read differently, and that we can't rewrite, is refused by name. The result
// is to be compiled with the UTF, UCP and MULTILINE options and LF as the only newline.
absl::StatusOr<std::string> TranslateRegex(std::string_view pattern);

}  // namespace chorus::tokenization
