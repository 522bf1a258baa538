#include <algorithm>
#include <cmath>
#include <numeric>

#include "text/chat/jinja/comparison.h"
#include "text/chat/jinja/dict.h"
#include "text/chat/jinja/printing.h"
#include "text/chat/jinja/unicode.h"

namespace chorus::jinja {
namespace {

class JsonPrinter {
 public:
  JsonPrinter(const JsonStyle& style, TextBuilder& out) : style_(style), out_(out) {}

  void Print(const Value& value) {
    if (value.is_string()) {
      PrintString(value.text());
    } else if (value.is(Kind::kDict)) {
      PrintObject(value.dict());
    } else if (value.is(Kind::kList) || value.is(Kind::kTuple)) {
      PrintMembers("[", value.items().size(), "]", [&](size_t i) { Print(value.items()[i]); });
    } else {
      out_.Append(ScalarText(value));
    }
  }

 private:
  static std::string ScalarText(const Value& value) {
    value.RequireDefined();
    if (value.is(Kind::kNone)) return "null";
    if (value.is(Kind::kBool)) return value.IsTrue() ? "true" : "false";
    if (value.is(Kind::kInt)) return IntegerText(value.integer());
    if (value.is(Kind::kLongInt)) return std::string(value.text());
    if (!value.is(Kind::kFloat)) Fail("a ", value.TypeName(), " cannot be written as JSON here");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
    return FloatText(value.number());
  }

  template <typename PrintMember>
  void PrintMembers(std::string_view open, size_t count, std::string_view close,
                    const PrintMember& print_member) {
    out_.Append(open);
    ++level_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.Append(style_.item_separator);
      BreakLine();
      print_member(i);
    }
    --level_;
    if (count > 0) BreakLine();
    out_.Append(close);
  }

  void BreakLine() {
    if (!style_.indent) return;
    out_.Append("\n");
    out_.Repeat(*style_.indent, level_);
  }

  void PrintObject(const Dict& dict) {
    std::vector<size_t> order(dict.size());
    std::iota(order.begin(), order.end(), 0);
    if (style_.sort_keys) {
      std::ranges::stable_sort(order, [&](size_t a, size_t b) {
        return Compare(Comparison::kLess, dict.keys()[a], dict.keys()[b], out_.budget());
      });
    }
    PrintMembers("{", dict.size(), "}", [&](size_t i) {
      const Value& key = dict.keys()[order[i]];
      if (key.is_string()) {
        PrintString(key.text());
      } else {
        PrintString(ScalarText(key));
      }
      out_.Append(style_.key_separator);
      Print(dict.values()[order[i]]);
    });
  }

  void PrintString(std::string_view text) {
    const auto needs_escape = [&](unsigned char byte) {
      return byte < ' ' || byte == '"' || byte == '\\' || (style_.ensure_ascii && byte > '~');
    };
    out_.Append("\"");
    while (!text.empty()) {
      const size_t plain = std::ranges::find_if(text, needs_escape) - text.begin();
      out_.Append(text.substr(0, plain));
      text.remove_prefix(plain);
      if (!text.empty()) PrintEscape(CodePoint(TakeCharacter(text)));
    }
    out_.Append("\"");
  }

  void PrintEscape(char32_t code_point) {
    constexpr std::u32string_view kShortEscapes = U"\"\\\n\r\t\b\f";
    constexpr std::string_view kLetters = "\"\\nrtbf";
    if (const size_t at = kShortEscapes.find(code_point); at != std::u32string_view::npos) {
      out_.Append("\\");
      out_.Append(kLetters.substr(at, 1));
    } else if (code_point >= 0x10000) {
      PrintEscape(0xD800 + ((code_point - 0x10000) >> 10));
      PrintEscape(0xDC00 + (code_point & 0x3FF));
    } else {
      const std::string digits = IntegerText(code_point, 16);
      out_.Append(std::string_view("\\u0000").substr(0, 6 - digits.size()));
      out_.Append(digits);
    }
  }

  const JsonStyle& style_;
  TextBuilder& out_;
  int level_ = 0;
};

}  // namespace

Value ToJson(const Value& value, const JsonStyle& style, Budget& budget) {
  TextBuilder out(budget);
  JsonPrinter(style, out).Print(value);
  return std::move(out).Finish();
}

}  // namespace chorus::jinja
