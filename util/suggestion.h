// Guesses what a misspelt name was meant to be.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace chorus {

// "; did you mean NAME?", or nothing if no name is close.
std::string Suggest(std::string_view typed, std::span<const std::string> names);

}  // namespace chorus
