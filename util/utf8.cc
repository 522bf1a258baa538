#include "util/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace chorus {

DecodedChar DecodeUtf8(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1, true};
  if (lead < 0xC2 || lead > 0xF4) return {0xFFFD, 1, false};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code_point = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i, low = 0x80, high = 0xBF) {
    const unsigned byte = i < text.size() ? static_cast<unsigned char>(text[i]) : 0;
    if (byte < low || byte > high) return {0xFFFD, i, false};
    code_point = code_point << 6 | (byte & 0x3F);
  }
  return {code_point, length, true};
}

void AppendUtf8(char32_t code_point, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data());
  text.append(bytes.begin(), bytes.begin() + length);
}

int64_t CountCodePoints(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, IsContinuation);
}

size_t FindInvalidUtf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    // Most text is ASCII, which is skipped a word at a time.
    if (uint64_t word = 0; text.size() - at >= sizeof(word)) {
      std::memcpy(&word, text.data() + at, sizeof(word));
      if ((word & 0x8080808080808080) == 0) {
        at += sizeof(word);
        continue;
      }
    }
    const DecodedChar next = DecodeUtf8(text.substr(at));
    if (!next.valid) return at;
    at += next.length;
  }
  return std::string_view::npos;
}

std::string RepairUtf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const DecodedChar next = DecodeUtf8(bytes);
    text += next.valid ? bytes.substr(0, next.length) : kReplacementCharacter;
    bytes.remove_prefix(next.length);
  }
  return text;
}

bool IsPythonSpace(char32_t code_point) {
  const utf8proc_property_t* property =
      utf8proc_get_property(static_cast<utf8proc_int32_t>(code_point));
  return property->category == UTF8PROC_CATEGORY_ZS ||
         property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
         property->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

std::string_view StripSpace(std::string_view text) {
  while (!text.empty() && IsPythonSpace(DecodeUtf8(text).code_point)) {
    text.remove_prefix(DecodeUtf8(text).length);
  }
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && IsContinuation(text[last])) --last;
    const DecodedChar end = DecodeUtf8(text.substr(last));
    if (last + end.length != text.size() || !IsPythonSpace(end.code_point)) break;
    text = text.substr(0, last);
  }
  return text;
}

std::string Abbreviate(std::string_view text, size_t max_bytes) {
  if (text.size() <= max_bytes) return RepairUtf8(text);
  size_t head = max_bytes / 2;
  size_t tail = text.size() - max_bytes / 2;
  while (head > 0 && IsContinuation(text[head])) --head;
  while (tail < text.size() && IsContinuation(text[tail])) ++tail;
  return RepairUtf8(absl::StrCat(text.substr(0, head), " … ", text.substr(tail)));
}

}  // namespace chorus
