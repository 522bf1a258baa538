// Guards against the parts of a regular expression that XGrammar would silently misread.
#pragma once

#include <string>

namespace chorus::grammars {

// A regex that means to XGrammar what `regex` means in JavaScript, for a match of the whole text.
// Throws std::runtime_error, naming the feature, if there is none.
std::string RegexForXGrammar(const std::string& regex);

}  // namespace chorus::grammars
