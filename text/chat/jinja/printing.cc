#include "text/chat/jinja/printing.h"

#include <array>
#include <charconv>
#include <cmath>

#include "text/chat/jinja/call.h"
#include "text/chat/jinja/dict.h"
#include "text/chat/jinja/unicode.h"

namespace chorus::jinja {
namespace {

void AppendQuoted(std::string_view text, TextBuilder& out) {
  const auto has = [&](char byte) { return text.find(byte) != std::string_view::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  out.Append(quote);
  while (!text.empty()) {
    const std::string_view character = TakeCharacter(text);
    const char32_t code_point = CodePoint(character);
    if (character == quote || code_point == '\\') out.Append("\\");
    if (IsPrintable(code_point)) {
      out.Append(character);
    } else if (code_point == '\n' || code_point == '\r' || code_point == '\t') {
      out.Append(code_point == '\n' ? "\\n" : (code_point == '\r' ? "\\r" : "\\t"));
    } else {
      out.Append(EscapeCodePoint(code_point));
    }
  }
  out.Append(quote);
}

void AppendItems(std::string_view open, const Value& value, std::string_view close,
                 TextBuilder& out) {
  out.Append(open);
  for (size_t i = 0; i < value.items().size(); ++i) {
    if (i > 0) out.Append(", ");
    AppendRepr(value.items()[i], out);
  }
  out.Append(close);
}

void AppendDict(const Dict& dict, TextBuilder& out) {
  out.Append("{");
  for (size_t i = 0; i < dict.size(); ++i) {
    if (i > 0) out.Append(", ");
    AppendRepr(dict.keys()[i], out);
    out.Append(": ");
    AppendRepr(dict.values()[i], out);
  }
  out.Append("}");
}

std::string_view HtmlEntity(char byte) {
  switch (byte) {
    case '&':
      return "&amp;";
    case '<':
      return "&lt;";
    case '>':
      return "&gt;";
    case '"':
      return "&#34;";
    default:
      return "&#39;";
  }
}

}  // namespace

std::string IntegerText(Integer number, int base) {
  std::array<char, 64> digits;
  const auto magnitude = static_cast<uint64_t>(number < 0 ? -number : number);
  char* end = std::to_chars(digits.begin(), digits.end(), magnitude, base).ptr;
  return std::string(number < 0 ? "-" : "").append(digits.data(), end);
}

std::string FloatText(double number) {
  if (std::isnan(number)) return "nan";
  if (std::isinf(number)) return number < 0 ? "-inf" : "inf";
  const bool fixed = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e16);
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::array<char, 64> digits;
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  if (fixed && text.find('.') == std::string::npos) text += ".0";
  return text;
}

std::string EscapeCodePoint(char32_t code_point) {
  const std::string digits = IntegerText(code_point, 16);
  const size_t width = code_point < 0x100 ? 2 : (code_point < 0x10000 ? 4 : 8);
  std::string text = width == 2 ? "\\x" : (width == 4 ? "\\u" : "\\U");
  return text.append(width - digits.size(), '0').append(digits);
}

void AppendStr(const Value& value, TextBuilder& out) {
  if (value.is_string()) {
    out.Append(value.text());
  } else if (!value.is(Kind::kUndefined)) {
    AppendRepr(value, out);
  }
}

void AppendRepr(const Value& value, TextBuilder& out) {
  switch (value.kind()) {
    case Kind::kUndefined:
      return out.Append("Undefined");
    case Kind::kNone:
      return out.Append("None");
    case Kind::kBool:
      return out.Append(value.IsTrue() ? "True" : "False");
    case Kind::kInt:
      return out.Append(IntegerText(value.integer()));
    case Kind::kLongInt:
      return out.Append(value.text());
    case Kind::kFloat:
      return out.Append(FloatText(value.number()));
    case Kind::kString:
      if (value.is_markup()) out.Append("Markup(");
      AppendQuoted(value.text(), out);
      if (value.is_markup()) out.Append(")");
      return;
    case Kind::kList:
      return AppendItems("[", value, "]", out);
    case Kind::kTuple:
      return AppendItems("(", value, value.items().size() == 1 ? ",)" : ")", out);
    case Kind::kDictKeys:
    case Kind::kDictValues:
    case Kind::kDictItems:
      out.Append(value.TypeName());
      return AppendItems("([", value, "])", out);
    case Kind::kDict:
      return AppendDict(value.dict(), out);
    case Kind::kFunction:
      // Python would put a memory address in the prompt.
      FailUnsupported("printing the uncalled function '", value.object<Function>().builtin.name,
                      "'");
    default:
      FailUnsupported("printing a ", value.TypeName());
  }
}

Value ToString(const Value& value, Budget& budget) {
  if (value.is_string()) return value;
  return value.is(Kind::kUndefined) ? Value::Borrow("") : ToRepr(value, budget);
}

Value ToRepr(const Value& value, Budget& budget) {
  TextBuilder out(budget);
  AppendRepr(value, out);
  return std::move(out).Finish();
}

Value EscapeHtml(const Value& value, Budget& budget) {
  if (value.is_markup()) return value;
  const Value string = ToString(value, budget);
  std::string_view rest = string.text();
  TextBuilder out(budget);
  for (size_t at = 0; (at = rest.find_first_of("&<>\"'")) != std::string_view::npos;) {
    out.Append(rest.substr(0, at));
    out.Append(HtmlEntity(rest[at]));
    rest.remove_prefix(at + 1);
  }
  out.Append(rest);
  return std::move(out).Finish().WithMarkup(true);
}

}  // namespace chorus::jinja
