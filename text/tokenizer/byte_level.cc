#include "text/tokenizer/byte_level.h"

#include <array>
#include <cstdint>

#include "util/utf8.h"

namespace chorus::tokenization {
namespace {

// Visible Latin-1 characters stand for themselves; the other bytes count up from U+0100.
constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 256> table{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < table.size(); ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    table[byte] = visible ? byte : spare++;
  }
  return table;
}();

constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, kByteAlphabetEnd> table{};
  table.fill(-1);
  for (int byte = 0; byte < 256; ++byte) table[kCharacterOfByte[byte]] = byte;
  return table;
}();

}  // namespace

void AppendInByteAlphabet(std::string_view bytes, std::string& text) {
  for (const uint8_t byte : bytes) {
    const char32_t character = kCharacterOfByte[byte];
    if (character < 0x80) {
      text += static_cast<char>(character);
    } else {
      text += static_cast<char>(0xC0 | character >> 6);
      text += static_cast<char>(0x80 | (character & 0x3F));
    }
  }
}

void AppendTokenBytes(std::string_view token, std::string& bytes) {
  const size_t start = bytes.size();
  for (std::string_view rest = token; !rest.empty();) {
    const DecodedChar next = DecodeUtf8(rest);
    if (next.code_point >= kByteAlphabetEnd || kByteOfCharacter[next.code_point] < 0) {
      bytes.resize(start);
      bytes += token;
      return;
    }
    bytes += static_cast<char>(kByteOfCharacter[next.code_point]);
    rest.remove_prefix(next.length);
  }
}

}  // namespace chorus::tokenization
