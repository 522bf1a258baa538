// How one field of a format is laid out, in the terms of Python's format specifications.
#pragma once

#include <optional>
#include <string_view>

#include "text/chat/jinja/value.h"

namespace chorus::jinja {

struct FormatSpec {
  // The text after the colon of a str.format field.
  static FormatSpec Parse(std::string_view text, bool for_number);

  std::string_view fill = " ";
  char align = '>';  // one of < > ^ =
  char sign = 0;     // one of + - and space, if given
  bool alternate = false;
  size_t width = 0;
  char grouping = 0;  // a comma or an underscore, if given
  std::optional<size_t> precision;
  char type = 0;
};

// Removes the digits at the start of `text`. Nothing if there are none.
std::optional<size_t> TakeCount(std::string_view& text);

// Removes the first byte of `text` and returns it, if it is one of `choices`; else 0.
char TakeOneOf(std::string_view& text, std::string_view choices);

void AppendFormattedText(std::string_view text, const FormatSpec& spec, TextBuilder& out);
// The precision is the least number of digits.
void AppendFormattedInteger(Integer number, const FormatSpec& spec, TextBuilder& out);
void AppendFormattedFloat(double number, const FormatSpec& spec, TextBuilder& out);

}  // namespace chorus::jinja
