// Values as text: Python's str(), repr() and json.dumps(), and HTML escaping.
#pragma once

#include <optional>
#include <string>

#include "text/chat/jinja/value.h"

namespace chorus::jinja {

std::string IntegerText(Integer number, int base = 10);
std::string FloatText(double number);
// \xe9, \u20ac or \U0001f600.
std::string EscapeCodePoint(char32_t code_point);

void AppendStr(const Value& value, TextBuilder& out);
void AppendRepr(const Value& value, TextBuilder& out);

// A string is returned as it is, markup or not.
Value ToString(const Value& value, Budget& budget);
Value ToRepr(const Value& value, Budget& budget);

// markupsafe.escape.
Value EscapeHtml(const Value& value, Budget& budget);

struct JsonStyle {
  std::optional<std::string_view> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
  bool ensure_ascii = false;
  bool sort_keys = false;
};

Value ToJson(const Value& value, const JsonStyle& style, Budget& budget);

}  // namespace chorus::jinja
