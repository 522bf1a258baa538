// Character classes and conversions, in the Unicode versions that `tokenizers` uses for each.
#pragma once

#include <string>
#include <string_view>

namespace chorus::tokenization {

bool IsNumeric(char32_t code_point);
bool IsPunctuation(char32_t code_point);

// All text below is valid UTF-8.

// The size in bytes of the White_Space characters at one end.
size_t LeadingSpace(std::string_view text);
size_t TrailingSpace(std::string_view text);

// Empty for empty text.
std::string_view FirstCharacter(std::string_view text);
std::string_view LastCharacter(std::string_view text);

// Character by character, so there is no final sigma.
std::string Lowercase(std::string_view text);

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };

std::string ToNormalForm(std::string_view text, NormalForm form);

}  // namespace chorus::tokenization
