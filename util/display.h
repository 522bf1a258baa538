// Turns text, counts and times into words for people.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace chorus {

// With control characters as escapes, so that text from a row cannot steer a terminal.
std::string Printable(std::string_view text);
// Likewise, but line breaks and tabs stay.
std::string PrintableLines(std::string_view text);

// "0.4 s", "3 min 05 s", "2 h 10 min".
std::string FormatDuration(double seconds);

// "1 row", "2 rows".
std::string Counted(int64_t count, std::string_view noun);

}  // namespace chorus
