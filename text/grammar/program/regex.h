// Guards against the parts of a regular expression that XGrammar would silently misread.
#pragma once

#include <string>
#include <string_view>

namespace chorus::grammars {

// A regex that means to XGrammar what `regex` means in JavaScript, for a match of the whole text.
// Throws std::runtime_error, naming the feature, if there is none.
std::string RegexForXGrammar(const std::string& regex);

// The same regex with no ? or {n,}. XGrammar builds wrong automata for those when the repeated part
// starts or ends with a loop: (ab+)? takes "b".
std::string WithSafeQuantifiers(std::string_view regex);

}  // namespace chorus::grammars
