// Keeps spreadsheets from running a CSV cell as a formula, by a leading apostrophe (the guard) that
// chorus removes when it reads its own file.
#pragma once

#include <string_view>

#include "absl/strings/numbers.h"
#include "util/utf8.h"

namespace chorus {

inline constexpr char kFormulaGuard = '\'';

// Quotes don't stop a spreadsheet from running a cell, and some strip its spaces first.
inline bool LooksLikeFormula(std::string_view text) {
  text = StripSpace(text);
  if (text.empty() || std::string_view("=+-@").find(text[0]) == std::string_view::npos)
    return false;
  const bool digits_follow = text.find_first_not_of("0123456789.,%", 1) == std::string_view::npos;
  double number = 0;
  return text[0] == '=' || text[0] == '@' || !(digits_follow || absl::SimpleAtod(text, &number));
}

// Text that already looks guarded gets a second guard, so that removing one always restores it.
inline bool LooksGuarded(std::string_view text) {
  const size_t first = text.find_first_not_of(kFormulaGuard);
  return first > 0 && first != std::string_view::npos && LooksLikeFormula(text.substr(first));
}

}  // namespace chorus
