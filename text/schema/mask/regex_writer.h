// Writes a regular expression so that XGrammar takes it for the inside of a JSON string.
#pragma once

#include <optional>
#include <string>

#include "text/schema/mask/regex_tree.h"

namespace chorus::schema {

// Each count of characters is a state with a mask of its own. A limit above this is hardly ever
// reached, so it is left to the check.
inline constexpr int64_t kMaxMaskedLength = 10'000;

// Narrows `tree` to the matches of these lengths. If it returns false, `tree` may have others too.
bool FitLength(RegexTree& tree, CountRange lengths);

// Takes the limits off repeats that would make masks slow. Says whether there was none.
bool LoosenCostlyRepeats(RegexTree& tree);

// XGrammar applies a pattern to the string as it is written, so a line break becomes \n here.
// Nothing if there is no match.
std::optional<std::string> WritePattern(const RegexTree& tree);

}  // namespace chorus::schema
