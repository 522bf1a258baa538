#include "text/chat/jinja/format_spec.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "text/chat/jinja/printing.h"
#include "text/chat/jinja/unicode.h"
#include "util/utf8.h"

namespace chorus::jinja {
namespace {

constexpr size_t kMaxCount = 1'000'000'000;
constexpr size_t kMaxNumberPrecision = 2000;

void AppendPadded(std::string_view prefix, std::string_view body, const FormatSpec& spec,
                  TextBuilder& out) {
  const size_t length = prefix.size() + CountCharacters(body);
  const size_t padding = spec.width - std::min(spec.width, length);
  const size_t before = spec.align == '>' ? padding : (spec.align == '^' ? padding / 2 : 0);
  const size_t between = spec.align == '=' ? padding : 0;
  out.Repeat(spec.fill, before);
  out.Append(prefix);
  out.Repeat(spec.fill, between);
  out.Append(body);
  out.Repeat(spec.fill, padding - before - between);
}

std::string SignText(bool negative, const FormatSpec& spec) {
  if (negative) return "-";
  return spec.sign == '+' ? "+" : (spec.sign == ' ' ? " " : "");
}

// Separates the first `count` bytes of `digits` into groups.
void Group(std::string& digits, size_t count, size_t group, const FormatSpec& spec) {
  if (spec.grouping == 0) return;
  if (spec.fill == "0" && spec.align == '=') FailUnsupported("zero padding with digit grouping");
  for (; count > group; count -= group) digits.insert(count - group, 1, spec.grouping);
}

size_t NumberPrecision(const FormatSpec& spec, size_t fallback, Budget& budget) {
  const size_t precision = spec.precision.value_or(fallback);
  if (precision > kMaxNumberPrecision) FailLimit("the precision of a number is too large");
  budget.Spend(precision);
  return precision;
}

}  // namespace

std::optional<size_t> TakeCount(std::string_view& text) {
  std::optional<size_t> count;
  while (const char digit = TakeOneOf(text, "0123456789")) {
    count = count.value_or(0) * 10 + (digit - '0');
    if (*count > kMaxCount) FailLimit("a number in a format is too large");
  }
  return count;
}

char TakeOneOf(std::string_view& text, std::string_view choices) {
  if (text.empty() || choices.find(text[0]) == std::string_view::npos) return 0;
  const char taken = text[0];
  text.remove_prefix(1);
  return taken;
}

FormatSpec FormatSpec::Parse(std::string_view text, bool for_number) {
  FormatSpec spec;
  std::string_view rest = text;
  const std::string_view first = rest.empty() ? "" : TakeCharacter(rest);
  char align = TakeOneOf(rest, "<>^=");
  const bool has_fill = align != 0;
  if (has_fill) {
    spec.fill = first;
  } else {
    rest = text;
    align = TakeOneOf(rest, "<>^=");
  }
  spec.sign = TakeOneOf(rest, "+- ");
  if (TakeOneOf(rest, "z")) FailUnsupported("the format option 'z'");
  spec.alternate = TakeOneOf(rest, "#");
  const bool zero = !has_fill && TakeOneOf(rest, "0");
  if (zero) spec.fill = "0";
  spec.align = align ? align : (for_number ? (zero ? '=' : '>') : '<');
  spec.width = TakeCount(rest).value_or(0);
  spec.grouping = TakeOneOf(rest, ",_");
  const bool has_point = TakeOneOf(rest, ".");
  if (has_point) spec.precision = TakeCount(rest);
  if (TakeOneOf(rest, "n")) FailUnsupported("the format type 'n'");
  spec.type = TakeOneOf(rest, for_number ? "bcdoxXeEfFgG%" : "s");
  const bool numeric = spec.sign || spec.alternate || spec.grouping || spec.align == '=';
  if (!rest.empty() || (has_point && !spec.precision) || (numeric && !for_number)) {
    Fail("invalid format specification '", text, "'");
  }
  return spec;
}

void AppendFormattedText(std::string_view text, const FormatSpec& spec, TextBuilder& out) {
  if (spec.precision) text = text.substr(0, CharacterOffset(text, *spec.precision));
  AppendPadded("", text, spec, out);
}

void AppendFormattedInteger(Integer number, const FormatSpec& spec, TextBuilder& out) {
  if (spec.type == 'c') {
    if (number < 0 || number > 0x10FFFF) Fail("a character code is out of range");
    if (number >= 0xD800 && number < 0xE000) FailUnsupported("a lone surrogate");
    std::string character;
    AppendUtf8(static_cast<char32_t>(number), character);
    return AppendPadded("", character, spec, out);
  }
  const char type = absl::ascii_tolower(spec.type);
  const int base = type == 'x' ? 16 : (type == 'o' ? 8 : (type == 'b' ? 2 : 10));
  if (base != 10 && spec.grouping == ',') Fail("only decimal numbers can be grouped with ','");
  std::string digits = IntegerText(number < 0 ? -number : number, base);
  if (spec.type == 'X') absl::AsciiStrToUpper(&digits);
  const size_t least = NumberPrecision(spec, 0, out.budget());
  digits.insert(0, least - std::min(least, digits.size()), '0');
  Group(digits, digits.size(), base == 10 ? 3 : 4, spec);
  std::string prefix = SignText(number < 0, spec);
  if (spec.alternate && base != 10) prefix += {'0', spec.type};
  AppendPadded(prefix, digits, spec, out);
}

void AppendFormattedFloat(double number, const FormatSpec& spec, TextBuilder& out) {
  std::string digits;
  if (spec.type == 0) {
    if (spec.precision || spec.alternate) FailUnsupported("this float format without a type");
    digits = FloatText(std::abs(number));
  } else {
    const bool percent = spec.type == '%';
    const std::string format =
        std::string(spec.alternate ? "%#.*" : "%.*") + (percent ? 'f' : spec.type);
    const size_t precision = NumberPrecision(spec, 6, out.budget());
    digits.resize(precision + 320);  // A double has at most 309 digits before the point.
    digits.resize(std::snprintf(digits.data(), digits.size(), format.c_str(),
                                static_cast<int>(precision),
                                std::abs(number) * (percent ? 100 : 1)));
    out.budget().Spend(digits.size());
    if (percent) digits += '%';
  }
  Group(digits, std::min(digits.size(), digits.find_first_not_of("0123456789")), 3, spec);
  AppendPadded(SignText(std::signbit(number) && !std::isnan(number), spec), digits, spec, out);
}

}  // namespace chorus::jinja
