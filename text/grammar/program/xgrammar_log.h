// Receives XGrammar's errors and warnings, which it would otherwise stamp with the time and print.
// An error becomes a std::runtime_error.
#pragma once

#include <string>

namespace chorus::grammars {

// The first warning since the last call, or nothing.
std::string TakeWarning();

}  // namespace chorus::grammars
