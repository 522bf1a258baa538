#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "absl/strings/ascii.h"
#include "util/utf8.h"

namespace chorus::tokenization {
namespace {

struct CodePoints {
  char32_t first;
  char32_t last;
};

// `tokenizers` normalizes by Unicode 9, so it leaves alone whatever came later. These ranges cover
// the later characters, up to Unicode 17, that decompose, compose or have a combining class.
constexpr auto kTooNewToNormalize = std::to_array<CodePoints>({
    {0x07FD, 0x07FD},   {0x0897, 0x089F},   {0x08CA, 0x08D3},   {0x09FE, 0x09FE},
    {0x0C3C, 0x0C3C},   {0x0D3B, 0x0D3C},   {0x0EBA, 0x0EBA},   {0x1715, 0x1715},
    {0x1ABF, 0x1AEB},   {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},
    {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x105C0, 0x105F3}, {0x10781, 0x107BA},
    {0x10D24, 0x10D6D}, {0x10EAB, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B},
    {0x11380, 0x113E2}, {0x1145E, 0x1145E}, {0x11839, 0x1183A}, {0x11900, 0x11959},
    {0x119E0, 0x11A99}, {0x11D42, 0x11D97}, {0x11F41, 0x11F42}, {0x16100, 0x16139},
    {0x16D40, 0x16D79}, {0x16FF0, 0x16FF1}, {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E08F},
    {0x1E130, 0x1E6F5}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9},
});

// `tokenizers` takes its punctuation from Unicode 8. These ranges were added later.
constexpr auto kTooNewPunctuation = std::to_array<CodePoints>({
    {0x061D, 0x061D},
    {0x09FD, 0x09FD},
    {0x0A76, 0x0A76},
    {0x0C77, 0x0C77},
    {0x0C84, 0x0C84},
    {0x1B4E, 0x1B4F},
    {0x1B7D, 0x1B7F},
    {0x2E43, 0x2E5D},
    {0x10D6E, 0x10D6E},
    {0x10EAD, 0x10F89},
    {0x113D4, 0x1145D},
    {0x11660, 0x116B9},
    {0x1183B, 0x1183B},
    {0x11944, 0x11FFF},
    {0x12FF1, 0x12FF2},
    {0x16D6D, 0x16FE2},
    {0x1E5FF, 0x1E5FF},
    {0x1E95E, 0x1E95F},
});

bool Contains(std::span<const CodePoints> ranges, char32_t code_point) {
  const auto range = std::ranges::lower_bound(ranges, code_point, {}, &CodePoints::last);
  return range != ranges.end() && range->first <= code_point;
}

bool InCategories(char32_t code_point, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code_point));
  return category >= first && category <= last;
}

bool IsWhiteSpace(std::string_view character) {
  const char32_t code_point = DecodeUtf8(character).code_point;
  return (code_point >= '\t' && code_point <= '\r') || code_point == 0x85 ||
         InCategories(code_point, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

int CombiningClass(int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

// utf8proc's own reordering takes quadratic time on a long run of marks.
void SortMarks(std::span<int32_t> characters) {
  const auto is_starter = [](int32_t code_point) { return CombiningClass(code_point) == 0; };
  for (auto begin = characters.begin(); begin != characters.end();) {
    const auto end = std::find_if(begin, characters.end(), is_starter);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, CombiningClass);
    begin = end == begin ? end + 1 : end;
  }
}

// Moves decomposed characters to the end of `text`.
void Flush(std::vector<int32_t>& characters, bool compose, std::string& text) {
  SortMarks(characters);
  if (compose && characters.size() > 1) {
    constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    characters.resize(utf8proc_normalize_utf32(characters.data(), characters.size(), kOptions));
  }
  for (const int32_t code_point : characters) AppendUtf8(code_point, text);
  characters.clear();
}

}  // namespace

bool IsNumeric(char32_t code_point) {
  return InCategories(code_point, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool IsPunctuation(char32_t code_point) {
  if (code_point < 0x80) return absl::ascii_ispunct(code_point);
  if (code_point == 0x166D || code_point == 0x111C9) return true;  // reclassified since Unicode 8
  return InCategories(code_point, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO) &&
         !Contains(kTooNewPunctuation, code_point);
}

std::string_view FirstCharacter(std::string_view text) {
  return text.empty() ? text : text.substr(0, DecodeUtf8(text).length);
}

std::string_view LastCharacter(std::string_view text) {
  size_t begin = text.empty() ? 0 : text.size() - 1;
  while (begin > 0 && IsContinuation(text[begin])) --begin;
  return text.substr(begin);
}

size_t LeadingSpace(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && IsWhiteSpace(rest)) rest.remove_prefix(FirstCharacter(rest).size());
  return text.size() - rest.size();
}

size_t TrailingSpace(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && IsWhiteSpace(LastCharacter(rest))) {
    rest.remove_suffix(LastCharacter(rest).size());
  }
  return text.size() - rest.size();
}

std::string Lowercase(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const DecodedChar next = DecodeUtf8(text);
    text.remove_prefix(next.length);
    AppendUtf8(utf8proc_tolower(static_cast<int32_t>(next.code_point)), result);
    // The dotted capital I is the only letter that becomes two characters.
    if (next.code_point == 0x130) AppendUtf8(0x307, result);
  }
  return result;
}

std::string ToNormalForm(std::string_view text, NormalForm form) {
  const bool compose = form == NormalForm::kNfc || form == NormalForm::kNfkc;
  const bool compatible = form == NormalForm::kNfkc || form == NormalForm::kNfkd;
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> pending;
  std::array<int32_t, 32> parts{};  // the longest decomposition, of U+FDFA, has 18
  while (!text.empty()) {
    const DecodedChar next = DecodeUtf8(text);
    const std::string_view character = text.substr(0, next.length);
    text.remove_prefix(next.length);
    // An ASCII character changes only by composing with a mark that follows it.
    const bool inert = next.length == 1 ? text.empty() || absl::ascii_isascii(text[0])
                                        : Contains(kTooNewToNormalize, next.code_point);
    if (inert) {
      if (!pending.empty()) Flush(pending, compose, result);
      result += character;
    } else {
      const auto count = utf8proc_decompose_char(static_cast<int32_t>(next.code_point),
                                                 parts.data(), parts.size(), options, nullptr);
      pending.insert(pending.end(), parts.begin(), parts.begin() + count);
    }
  }
  Flush(pending, compose, result);
  return result;
}

}  // namespace chorus::tokenization
