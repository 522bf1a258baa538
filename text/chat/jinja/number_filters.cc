#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "text/chat/jinja/arithmetic.h"
#include "text/chat/jinja/builtins.h"
#include "text/chat/jinja/format_spec.h"
#include "text/chat/jinja/unicode.h"
#include "util/utf8.h"

namespace chorus::jinja {
namespace {

// A number's text without the space around it and the underscores between its digits.
std::string CleanNumber(std::string_view text, bool (*is_digit)(unsigned char), Budget& budget) {
  budget.Spend(text.size());
  std::string clean;
  for (std::string_view rest = StripSpace(text); !rest.empty();) {
    const std::string_view character = TakeCharacter(rest);
    if (character.size() > 1 && IsDecimal(CodePoint(character))) {
      FailUnsupported("reading a number from digits that are not ASCII");
    }
    const bool separates = character == "_" && !clean.empty() && is_digit(clean.back()) &&
                           !rest.empty() && is_digit(rest[0]);
    if (!separates) clean += character;
  }
  return absl::AsciiStrToLower(clean);
}

std::optional<Integer> ParseInteger(std::string_view text, int base, Budget& budget) {
  const std::string clean = CleanNumber(text, absl::ascii_isalnum, budget);
  std::string_view digits = clean;
  const bool negative = TakeOneOf(digits, "+-") == '-';
  for (const auto& [prefix, prefix_base] : {std::pair("0x", 16), {"0o", 8}, {"0b", 2}}) {
    if (!digits.starts_with(prefix) || (base != 0 && base != prefix_base)) continue;
    digits.remove_prefix(2);
    base = prefix_base;
    break;
  }
  uint64_t magnitude = 0;
  const char* end = digits.data() + digits.size();
  const auto result = std::from_chars(digits.begin(), end, magnitude, base == 0 ? 10 : base);
  if (digits.empty() || result.ptr != end) return std::nullopt;
  if (result.ec != std::errc()) FailUnsupported("an integer of more than 64 bits");
  return negative ? -static_cast<Integer>(magnitude) : magnitude;
}

// Python's float(); nothing where that raises TypeError or ValueError.
std::optional<double> ToFloat(const Value& value, Budget& budget) {
  value.RequireDefined();
  if (value.is_number()) return value.number();
  if (!value.is_string() && !value.is(Kind::kLongInt)) return std::nullopt;
  const std::string clean = CleanNumber(value.text(), absl::ascii_isdigit, budget);
  double number = 0;
  // Abseil also reads hexadecimal and "nan(…)".
  if (clean.find_first_of("x(") != std::string::npos || !absl::SimpleAtod(clean, &number)) {
    return std::nullopt;
  }
  return number;
}

Value Int(const Call& call) {
  const auto [fallback, base] = call.Bind(0, "default", "base");
  if (call.self.is_integer()) return Value::Int(call.self.integer());
  const Integer radix = !base ? 10 : (base->is_integer() ? base->integer() : -1);
  if (call.self.is_string() && (radix == 0 || (radix >= 2 && radix <= 36))) {
    const auto parsed = ParseInteger(call.self.text(), static_cast<int>(radix), call.budget());
    if (parsed) return Value::Int(*parsed);
  }
  const std::optional<double> number = ToFloat(call.self, call.budget());
  if (number && (call.self.is_string() ? std::isfinite(*number) : !std::isnan(*number))) {
    return Truncate(*number);
  }
  return fallback ? *fallback : Value::Int(0);
}

Value Float(const Call& call) {
  const auto [fallback] = call.Bind(0, "default");
  const std::optional<double> number = ToFloat(call.self, call.budget());
  return number || !fallback ? Value::Float(number.value_or(0)) : *fallback;
}

Value Abs(const Call& call) {
  call.ExpectNoArguments();
  return ApplySign(call.self.is_number() && std::signbit(call.self.number()), call.self);
}

// Python's round(): to the nearest, and ties to even.
Value RoundToNearest(const Value& number, const Value& precision, Budget& budget) {
  if (precision.is(Kind::kNone)) {
    return number.is_integer() ? number : Truncate(std::nearbyint(number.number()));
  }
  const Integer digits = precision.RequireInteger();
  if (digits < 0) FailUnsupported("'round' with a negative precision");
  if (number.is_integer()) return number;
  constexpr Integer kAllDigits = 330;
  TextBuilder text(budget);
  AppendFormattedFloat(number.number(), {.precision = std::min(digits, kAllDigits), .type = 'f'},
                       text);
  return Value::Float(ToFloat(std::move(text).Finish(), budget).value_or(0));
}

Value Round(const Call& call) {
  const auto [precision, method] = call.Bind(0, "precision", "method");
  Budget& budget = call.budget();
  const Value number = ApplySign(/*negate=*/false, call.self);
  const Value digits = precision ? *precision : Value::Int(0);
  const std::string_view direction = method ? method->RequireText() : "common";
  if (direction == "common") return RoundToNearest(number, digits, budget);
  if (direction != "ceil" && direction != "floor") Fail("'round' has no method '", direction, "'");
  const Value scale = Apply(Operator::kPower, Value::Int(10), digits, budget);
  const double scaled = Apply(Operator::kMultiply, number, scale, budget).number();
  const Value whole = Truncate(direction == "ceil" ? std::ceil(scaled) : std::floor(scaled));
  return Apply(Operator::kDivide, whole, scale, budget);
}

constexpr auto kFilters =
    std::to_array<Builtin>({{"int", Int}, {"float", Float}, {"abs", Abs}, {"round", Round}});

}  // namespace

std::span<const Builtin> NumberFilters() { return kFilters; }

}  // namespace chorus::jinja
