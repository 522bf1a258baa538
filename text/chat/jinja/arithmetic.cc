#include "text/chat/jinja/arithmetic.h"

#include <array>
#include <cmath>

#include "text/chat/jinja/formatting.h"
#include "text/chat/jinja/printing.h"

namespace chorus::jinja {
namespace {

// Values that are too large for Value::Int and still fit in an Integer.
constexpr double kHuge = 1e30;

Value Multiply(Integer a, Integer b) {
  const double estimate = static_cast<double>(a) * static_cast<double>(b);
  return std::abs(estimate) > kHuge ? Truncate(estimate) : Value::Int(a * b);
}

Value Power(Integer base, Integer exponent) {
  Integer result = 1;
  while (exponent > 0) {
    if (exponent % 2 == 1) result = Multiply(result, base).integer();
    exponent /= 2;
    if (exponent > 0) base = Multiply(base, base).integer();
  }
  return Value::Int(result);
}

Value ApplyToIntegers(Operator op, Integer a, Integer b) {
  if (op == Operator::kAdd) return Value::Int(a + b);
  if (op == Operator::kSubtract) return Value::Int(a - b);
  if (op == Operator::kMultiply) return Multiply(a, b);
  if (op == Operator::kPower) return Power(a, b);
  if (b == 0) Fail("division by zero");
  Integer remainder = a % b;
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return Value::Int(op == Operator::kModulo ? remainder : (a - remainder) / b);
}

double FloatPower(double base, double exponent) {
  const double result = std::pow(base, exponent);
  if (std::isfinite(base) && std::isfinite(exponent)) {
    if (std::isnan(result)) FailUnsupported("a complex number");
    if (std::isinf(result)) Fail("the power is out of range");
  }
  return result;
}

double ApplyToFloats(Operator op, double a, double b) {
  if (op == Operator::kAdd) return a + b;
  if (op == Operator::kSubtract) return a - b;
  if (op == Operator::kMultiply) return a * b;
  if (op == Operator::kPower) return FloatPower(a, b);
  if (b == 0) Fail("division by zero");
  if (op == Operator::kDivide) return a / b;
  const double remainder = std::fmod(a, b);
  const bool wraps = remainder != 0 && (remainder < 0) != (b < 0);
  if (op == Operator::kModulo) return std::copysign(wraps ? remainder + b : remainder, b);
  const double quotient = std::round((a - remainder) / b) - (wraps ? 1 : 0);
  return quotient == 0 ? std::copysign(0.0, a / b) : quotient;
}

bool IsListOrTuple(const Value& value) { return value.is(Kind::kList) || value.is(Kind::kTuple); }

Value AddStrings(const Value& left, const Value& right, Budget& budget) {
  if (!left.is_markup() && !right.is_markup()) return left.Append(right.text(), budget);
  return EscapeHtml(left, budget).Append(EscapeHtml(right, budget).text(), budget);
}

Value AddSequences(const Value& left, const Value& right, Budget& budget) {
  const size_t size = left.items().size() + right.items().size();
  budget.RequireMemory(size, sizeof(Value));
  std::vector<Value> items;
  items.reserve(size);
  items.insert(items.end(), left.items().begin(), left.items().end());
  items.insert(items.end(), right.items().begin(), right.items().end());
  return Value::Sequence(left.kind(), std::move(items), budget);
}

Value Repeat(const Value& sequence, Integer count, Budget& budget) {
  if (sequence.is_string()) {
    TextBuilder out(budget);
    out.Repeat(sequence.text(), count);
    return std::move(out).Finish().WithMarkup(sequence.is_markup());
  }
  const std::span<const Value> once = sequence.items();
  const uint64_t times = count < 0 || once.empty() ? 0 : static_cast<uint64_t>(count);
  budget.RequireMemory(times, once.size_bytes());
  std::vector<Value> items;
  items.reserve(times * once.size());
  for (uint64_t i = 0; i < times; ++i) items.insert(items.end(), once.begin(), once.end());
  return Value::Sequence(sequence.kind(), std::move(items), budget);
}

}  // namespace

Value Apply(Operator op, const Value& left, const Value& right, Budget& budget) {
  if (op == Operator::kConcatenate) {
    return ToString(left, budget).WithMarkup(false).Append(ToString(right, budget).text(), budget);
  }
  if (left.is_number() && right.is_number()) {
    const bool exact = left.is_integer() && right.is_integer() && op != Operator::kDivide &&
                       (op != Operator::kPower || right.integer() >= 0);
    return exact ? ApplyToIntegers(op, left.integer(), right.integer())
                 : Value::Float(ApplyToFloats(op, left.number(), right.number()));
  }
  if (op == Operator::kAdd && left.kind() == right.kind()) {
    if (left.is_string()) return AddStrings(left, right, budget);
    if (IsListOrTuple(left)) return AddSequences(left, right, budget);
  }
  if (op == Operator::kMultiply) {
    const Value& sequence = left.is_integer() ? right : left;
    const Value& count = left.is_integer() ? left : right;
    if (count.is_integer() && (sequence.is_string() || IsListOrTuple(sequence))) {
      return Repeat(sequence, count.integer(), budget);
    }
  }
  if (op == Operator::kModulo && left.is_string()) return FormatPercent(left, right, budget);
  for (const Value* operand : {&left, &right}) {
    if (op == Operator::kSubtract &&
        (operand->is(Kind::kDictKeys) || operand->is(Kind::kDictItems))) {
      FailUnsupported("a difference of sets");
    }
    operand->RequireDefined();
  }
  static constexpr std::array kSymbols = {"+", "-", "*", "/", "//", "%", "**"};
  Fail("cannot compute ", left.TypeName(), " ", kSymbols[static_cast<size_t>(op)], " ",
       right.TypeName());
}

Value ApplySign(bool negate, const Value& operand) {
  operand.RequireDefined();
  if (!operand.is_number()) Fail("expected a number, not ", operand.TypeName());
  if (operand.is_integer()) return Value::Int(negate ? -operand.integer() : operand.integer());
  return Value::Float(negate ? -operand.number() : operand.number());
}

Value Truncate(double number) {
  if (!std::isfinite(number)) Fail("cannot convert ", FloatText(number), " to an integer");
  return Value::Int(static_cast<Integer>(std::fmax(-kHuge, std::fmin(number, kHuge))));
}

}  // namespace chorus::jinja
