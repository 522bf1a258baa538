// Writes a regular expression so that XGrammar takes it, quickly, for the inside of a JSON string.
#pragma once

#include <optional>
#include <string>

#include "text/schema/mask/regex_tree.h"

namespace chorus::schema {

// Narrows `tree` to the matches of these lengths. If it returns false, `tree` may have others too.
bool FitLength(RegexTree& tree, CountRange lengths);

// The places in a match where letters may come. See MaskContext::letter_places_left.
int64_t CountLetterPlaces(const RegexTree& tree);

// Takes the limits off repeats that would cost XGrammar too much. Says whether there was none.
bool LoosenCostlyRepeats(RegexTree& tree, int64_t max_letter_places);

// XGrammar applies a pattern to the string as it is written. It has a quick way, which allows no
// escape such as \n, and one whose masks are ten or more times slower. The first gives nothing if
// every match needs an escape, and the second if there is no match.
std::optional<std::string> WriteWithoutEscapes(const RegexTree& tree);
std::optional<std::string> WriteWithEscapes(const RegexTree& tree);

// The characters that a JSON string may hold as they are.
CharSet UnescapedChars();

}  // namespace chorus::schema
