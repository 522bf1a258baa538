#include "text/chat/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "util/utf8.h"

namespace chorus::jinja {
namespace {

constexpr char32_t kDottedCapitalI = 0x130;
constexpr char32_t kCapitalSigma = 0x3A3;

utf8proc_category_t Category(char32_t code_point) {
  return utf8proc_category(static_cast<int32_t>(code_point));
}

bool IsCaseIgnorable(char32_t code_point) {
  const utf8proc_category_t category = Category(code_point);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(U"'.:·‘’").find(code_point) != std::u32string_view::npos;
}

// Whether the nearest character that bears on case is a cased one.
bool MeetsCased(std::string_view text, std::string_view (*take)(std::string_view&)) {
  while (!text.empty()) {
    const char32_t code_point = CodePoint(take(text));
    if (!IsCaseIgnorable(code_point)) return IsCased(code_point);
  }
  return false;
}

void AppendLower(char32_t code_point, std::string_view before, std::string_view after,
                 std::string& out) {
  if (code_point == kDottedCapitalI) {
    out += "i\u0307";
  } else if (code_point == kCapitalSigma && MeetsCased(before, TakeLastCharacter) &&
             !MeetsCased(after, TakeCharacter)) {
    out += "ς";
  } else {
    AppendUtf8(utf8proc_tolower(static_cast<int32_t>(code_point)), out);
  }
}

// utf8proc maps one character to one. Those whose capital is several (ß, ﬁ) are exactly those that
// fold to several, so they go through their folding.
void AppendUpper(char32_t code_point, bool title, std::string& out) {
  const auto original = static_cast<int32_t>(code_point);
  std::array<int32_t, 4> folded = {};
  ptrdiff_t count = 0;
  if (code_point >= 0x80 && !IsUpper(code_point)) {
    count =
        utf8proc_decompose_char(original, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  }
  if (count <= 1 || count > std::ssize(folded)) {
    AppendUtf8(title ? utf8proc_totitle(original) : utf8proc_toupper(original), out);
    return;
  }
  bool seen_cased = false;
  for (const int32_t part : std::span(folded).first(count)) {
    AppendUtf8(title && seen_cased ? part : utf8proc_toupper(part), out);
    seen_cased = seen_cased || IsCased(part);
  }
}

}  // namespace

std::string_view TakeCharacter(std::string_view& text) {
  size_t length = 1;
  while (length < text.size() && IsContinuation(text[length])) ++length;
  const std::string_view character = text.substr(0, length);
  text.remove_prefix(length);
  return character;
}

std::string_view TakeLastCharacter(std::string_view& text) {
  size_t start = text.size() - 1;
  while (start > 0 && IsContinuation(text[start])) --start;
  const std::string_view character = text.substr(start);
  text = text.substr(0, start);
  return character;
}

char32_t CodePoint(std::string_view character) {
  const auto first = static_cast<unsigned char>(character[0]);
  return first < 0x80 ? first : DecodeUtf8(character).code_point;
}

size_t CountCharacters(std::string_view text) { return CountCodePoints(text); }

size_t CharacterOffset(std::string_view text, size_t index) {
  std::string_view rest = text;
  for (; index > 0 && !rest.empty(); --index) TakeCharacter(rest);
  return text.size() - rest.size();
}

size_t FindText(std::string_view text, std::string_view needle, Budget& budget) {
  if (needle.empty()) return 0;
  if (needle.size() > text.size()) return std::string_view::npos;
  const void* found = memmem(text.data(), text.size(), needle.data(), needle.size());
  const size_t offset = found ? static_cast<const char*>(found) - text.data() : text.size();
  budget.SpendOnText(offset + needle.size());
  return found ? offset : std::string_view::npos;
}

size_t FindLastText(std::string_view text, std::string_view needle, Budget& budget) {
  if (needle.empty()) return text.size();
  // Searches ever longer reversed tails, so that the cost follows the distance from the end.
  const std::string reversed_needle(needle.rbegin(), needle.rend());
  for (size_t window = 2 * needle.size();; window *= 4) {
    const std::string tail(text.rbegin(), text.rbegin() + std::min(window, text.size()));
    budget.SpendOnText(tail.size() + needle.size());
    const size_t offset = FindText(tail, reversed_needle, budget);
    if (offset != std::string_view::npos) return text.size() - offset - needle.size();
    if (window >= text.size()) return offset;
  }
}

bool IsSpace(std::string_view character) { return IsPythonSpace(CodePoint(character)); }

std::string_view StripLeadingSpace(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && IsSpace(TakeCharacter(rest));) text = rest;
  return text;
}

std::string_view StripTrailingSpace(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && IsSpace(TakeLastCharacter(rest));) {
    text = rest;
  }
  return text;
}

bool IsLetter(char32_t code_point) {
  const utf8proc_category_t category = Category(code_point);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

bool IsDecimal(char32_t code_point) { return Category(code_point) == UTF8PROC_CATEGORY_ND; }

bool IsOtherNumber(char32_t code_point) {
  const utf8proc_category_t category = Category(code_point);
  return category == UTF8PROC_CATEGORY_NL || category == UTF8PROC_CATEGORY_NO;
}

bool IsLower(char32_t code_point) { return Category(code_point) == UTF8PROC_CATEGORY_LL; }
bool IsUpper(char32_t code_point) { return Category(code_point) == UTF8PROC_CATEGORY_LU; }

bool IsCased(char32_t code_point) {
  const utf8proc_category_t category = Category(code_point);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

bool IsPrintable(char32_t code_point) {
  if (code_point < 0x80) return code_point >= ' ' && code_point != 0x7F;
  const utf8proc_category_t category = Category(code_point);
  return category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS;
}

void AppendInCase(LetterCase letter_case, std::string_view text, TextBuilder& out) {
  out.budget().Spend(text.size());
  std::string result;
  bool starts_word = letter_case != LetterCase::kLower;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view before = text.substr(0, text.size() - rest.size());
    const char32_t code_point = CodePoint(TakeCharacter(rest));
    if (starts_word || letter_case == LetterCase::kUpper) {
      AppendUpper(code_point, /*title=*/letter_case != LetterCase::kUpper, result);
    } else {
      AppendLower(code_point, before, rest, result);
    }
    starts_word = letter_case == LetterCase::kTitle && !IsCased(code_point);
  }
  out.Append(result);
}

}  // namespace chorus::jinja
