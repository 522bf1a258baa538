// GPT-2's alphabet, which spells each byte as one visible character.
#pragma once

#include <string>
#include <string_view>

namespace chorus::tokenization {

// One past the highest code point of the alphabet.
inline constexpr char32_t kByteAlphabetEnd = 0x144;

void AppendInByteAlphabet(std::string_view bytes, std::string& text);

// The reverse. A token with any character outside the alphabet stands for its own UTF-8.
void AppendTokenBytes(std::string_view token, std::string& bytes);

}  // namespace chorus::tokenization
