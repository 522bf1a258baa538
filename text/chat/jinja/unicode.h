// Python's view of UTF-8 text: characters, searching, white space and letter case.
#pragma once

#include <string_view>

#include "text/chat/jinja/value.h"

namespace chorus::jinja {

// Each removes one character from `text`, which is not empty, and returns its bytes.
std::string_view TakeCharacter(std::string_view& text);
std::string_view TakeLastCharacter(std::string_view& text);

char32_t CodePoint(std::string_view character);
size_t CountCharacters(std::string_view text);
// The byte offset of character `index`, or the size of `text` if it has too few.
size_t CharacterOffset(std::string_view text, size_t index);

// In linear time whatever the text, unlike std::string_view's searches.
size_t FindText(std::string_view text, std::string_view needle, Budget& budget);
size_t FindLastText(std::string_view text, std::string_view needle, Budget& budget);

bool IsSpace(std::string_view character);
std::string_view StripLeadingSpace(std::string_view text);
std::string_view StripTrailingSpace(std::string_view text);

bool IsLetter(char32_t code_point);
bool IsDecimal(char32_t code_point);
bool IsOtherNumber(char32_t code_point);
bool IsLower(char32_t code_point);
bool IsUpper(char32_t code_point);
bool IsCased(char32_t code_point);
bool IsPrintable(char32_t code_point);

enum class LetterCase { kLower, kUpper, kCapitalized, kTitle };

void AppendInCase(LetterCase letter_case, std::string_view text, TextBuilder& out);

}  // namespace chorus::jinja
