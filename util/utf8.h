// Checks and repairs Unicode text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace chorus {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

// Whether `byte` is inside a character, not at its start.
constexpr bool IsContinuation(char byte) { return (byte & 0xC0) == 0x80; }

struct DecodedChar {
  char32_t code_point;  // U+FFFD if not valid
  size_t length;        // in bytes; for an invalid sequence, its longest plausible start
  bool valid;
};

// The first character of `text`, which is not empty.
DecodedChar DecodeUtf8(std::string_view text);

void AppendUtf8(char32_t code_point, std::string& text);

int64_t CountCodePoints(std::string_view text);

// The offset of the first byte that isn't UTF-8, or npos.
size_t FindInvalidUtf8(std::string_view text);

// Replaces each invalid sequence with U+FFFD, as Rust and Python do.
std::string RepairUtf8(std::string_view bytes);

// What Python's str.isspace says.
bool IsPythonSpace(char32_t code_point);

// What Python's str.strip gives.
std::string_view StripSpace(std::string_view text);

// At most about `max_bytes` of `text`: its start and end around " … ", cut between characters.
std::string Abbreviate(std::string_view text, size_t max_bytes);

}  // namespace chorus
