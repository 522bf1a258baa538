#include "runtime/util/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

using std::string_view_literals::operator""sv;

bool IsSurrogate(char32_t unit) { return unit >= 0xD800 && unit < 0xE000; }

}  // namespace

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

size_t FindInvalidUtf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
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

void TextDecoder::Append(std::string_view bytes, std::string& text) {
  pending_ += bytes;
  if (unit_bytes_ == 0 && pending_.size() >= 4) Detect();
  if (unit_bytes_ != 0) Drain(text);
}

void TextDecoder::Finish(std::string& text) {
  if (unit_bytes_ == 0) Detect();
  Drain(text);
  if (!pending_.empty()) text += '\xFF';
  pending_.clear();
}

void TextDecoder::Detect() {
  struct Encoding {
    std::string_view mark;
    std::string_view ascii;  // the zero bytes at the start of unmarked ASCII text
    size_t unit_bytes;
    bool big_endian;
  };
  constexpr std::array<Encoding, 5> kEncodings = {{
      {"\xFF\xFE\0\0"sv, "x000", 4, false},
      {"\0\0\xFE\xFF"sv, "000x", 4, true},
      {"\xFF\xFE", "x0x0", 2, false},
      {"\xFE\xFF", "0x0x", 2, true},
      {"\xEF\xBB\xBF", "xxxx", 1, false},
  }};
  std::string zeros = pending_.substr(0, 4);
  for (char& byte : zeros) byte = byte == 0 ? '0' : 'x';
  auto found = std::ranges::find_if(
      kEncodings, [&](const Encoding& encoding) { return pending_.starts_with(encoding.mark); });
  if (found != kEncodings.end()) {
    pending_.erase(0, found->mark.size());
  } else {
    found = std::ranges::find(kEncodings, zeros, &Encoding::ascii);
  }
  const Encoding& encoding = found == kEncodings.end() ? kEncodings.back() : *found;
  unit_bytes_ = encoding.unit_bytes;
  big_endian_ = encoding.big_endian;
}

char32_t TextDecoder::UnitAt(size_t offset) const {
  char32_t unit = 0;
  for (size_t i = 0; i < unit_bytes_; ++i) {
    const size_t index = big_endian_ ? i : unit_bytes_ - 1 - i;
    unit = unit << 8 | static_cast<unsigned char>(pending_[offset + index]);
  }
  return unit;
}

void TextDecoder::Drain(std::string& text) {
  if (unit_bytes_ == 1) {
    text += pending_;
    pending_.clear();
    return;
  }
  size_t at = 0;
  for (; at + unit_bytes_ <= pending_.size(); at += unit_bytes_) {
    char32_t unit = UnitAt(at);
    if (unit_bytes_ == 2 && unit >= 0xD800 && unit < 0xDC00) {
      if (at + 4 > pending_.size()) break;
      if (const char32_t low = UnitAt(at + 2); low >= 0xDC00 && low < 0xE000) {
        unit = 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00);
        at += 2;
      }
    }
    if (IsSurrogate(unit) || unit > 0x10FFFF) {
      text += '\xFF';
    } else {
      AppendUtf8(unit, text);
    }
  }
  pending_.erase(0, at);
}

}  // namespace chorus
