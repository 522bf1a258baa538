#include "text/schema/mask/numbers.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"

namespace chorus::schema {
namespace {

constexpr double kMaxListedNumbers = 10'000;
// XGrammar's automaton for multiples has a state for each remainder.
constexpr double kMaxMaskedDivisor = 1024;
// XGrammar writes a bounded number with at most six decimals, and with no exponent.
constexpr double kNarrowestRange = 1e-5;
constexpr double kLargestFractionBound = 1e15;
// Where a schema sets no bound, this one keeps a model from looping on digits, and a table's column
// an int64. Its nines make a small automaton.
constexpr int64_t kWidestInteger = 8'999'999'999'999'999'999;

struct NumberRules {
  const Bound* lower = nullptr;
  const Bound* upper = nullptr;
  const Json* divisor = nullptr;

  double low() const { return lower == nullptr ? -HUGE_VAL : ToDouble(*lower->number); }
  double high() const { return upper == nullptr ? HUGE_VAL : ToDouble(*upper->number); }
};

NumberRules TightestRules(std::span<const Node* const> nodes, MaskContext& context) {
  NumberRules rules;
  for (const Node* node : nodes) {
    for (const Bound& bound : node->bounds) {
      const Bound*& best = bound.is_upper ? rules.upper : rules.lower;
      const int tighter = best == nullptr ? 1
                                          : CompareNumbers(*bound.number, *best->number) *
                                                (bound.is_upper ? -1 : 1);
      if (tighter > 0 || (tighter == 0 && bound.is_exclusive)) best = &bound;
    }
    if (node->multiple_of == nullptr) continue;
    if (rules.divisor != nullptr) context.LeaveToCheck("multipleOf");
    if (rules.divisor == nullptr || CompareNumbers(*node->multiple_of, *rules.divisor) > 0)
      rules.divisor = node->multiple_of;
  }
  return rules;
}

// Rounds away the error of a product, so that 3 × 0.1 is 0.3.
Json Tidy(double value) {
  if (std::trunc(value) == value && std::abs(value) < 0x1p63) return static_cast<int64_t>(value);
  double rounded = 0;
  return absl::SimpleAtod(absl::StrFormat("%.15g", value), &rounded) ? rounded : value;
}

std::optional<Json> ListOfMultiples(const NumberRules& rules) {
  const double step = ToDouble(*rules.divisor);
  const double first = std::floor(rules.low() / step), last = std::ceil(rules.high() / step);
  if (!(last - first <= kMaxListedNumbers) || std::max(-rules.low(), rules.high()) > 0x1p53)
    return std::nullopt;
  Json values = Json::array();
  for (int i = 0; i <= last - first; ++i) values.push_back(Tidy((first + i) * step));
  return Json{{"enum", std::move(values)}};
}

// The nearest integer that the bound allows, if XGrammar can hold it.
std::optional<int64_t> IntegerLimit(const Bound& bound) {
  const Json& number = *bound.number;
  const double value = ToDouble(number);
  const int inward = bound.is_upper ? -1 : 1;
  if (CompareNumbers(number, INT64_MAX) > 0 || CompareNumbers(number, INT64_MIN) < 0)
    return std::nullopt;
  if (TypeOf(number) == kFraction)
    return static_cast<int64_t>(bound.is_upper ? std::floor(value) : std::ceil(value));
  const auto whole = number.get<int64_t>();
  if (!bound.is_exclusive) return whole;
  if (whole == (bound.is_upper ? INT64_MIN : INT64_MAX)) return std::nullopt;
  return whole + inward;
}

std::optional<Json> IntegerSchema(const NumberRules& rules, MaskContext& context) {
  Json schema = {{"type", "integer"}};
  const double step = rules.divisor == nullptr ? 1 : ToDouble(*rules.divisor);
  // XGrammar takes bounds or a divisor. If the range is wide, the divisor is easier to get wrong.
  const bool masks_divisor = step > 1 && step <= kMaxMaskedDivisor && std::trunc(step) == step &&
                             rules.low() <= step && rules.high() >= kMaxListedNumbers * step;
  if (masks_divisor) {
    schema["multipleOf"] = static_cast<int64_t>(step);
  } else if (step != 1) {
    context.LeaveToCheck("multipleOf");
  }
  for (const Bound* bound : {rules.lower, rules.upper}) {
    if (bound == nullptr) continue;
    const std::optional<int64_t> limit = IntegerLimit(*bound);
    if (limit.has_value() && !masks_divisor) {
      schema[bound->is_upper ? "maximum" : "minimum"] = *limit;
    } else {
      context.LeaveToCheck(bound->keyword());
    }
  }
  const int64_t least = schema.value("minimum", INT64_MIN);
  const int64_t most = schema.value("maximum", INT64_MAX);
  if (least > most) return std::nullopt;
  if (!masks_divisor &&
      std::max(rules.low(), -rules.high()) < static_cast<double>(kWidestInteger)) {
    schema.emplace("minimum", -kWidestInteger);
    schema.emplace("maximum", kWidestInteger);
  }
  return schema;
}

Json FractionSchema(const NumberRules& rules, MaskContext& context) {
  const double low = rules.low(), high = rules.high();
  if (high - low < kNarrowestRange) {
    Json values = Json::array({*rules.lower->number, *rules.upper->number});
    for (int i = 1; i < 100; ++i) values.push_back(Tidy(low + (high - low) * i / 100));
    return {{"enum", std::move(values)}};
  }
  if (rules.divisor != nullptr) context.LeaveToCheck("multipleOf");
  Json schema = {{"type", "number"}};
  for (const Bound* bound : {rules.lower, rules.upper}) {
    if (bound == nullptr) continue;
    if (std::abs(ToDouble(*bound->number)) < kLargestFractionBound) {
      schema[bound->keyword()] = Tidy(ToDouble(*bound->number));
    } else {
      context.LeaveToCheck(bound->keyword());
    }
  }
  return schema;
}

}  // namespace

std::optional<Json> NumberSchema(std::span<const Node* const> nodes, Types types,
                                 MaskContext& context) {
  const NumberRules rules = TightestRules(nodes, context);
  if (rules.low() > rules.high()) return std::nullopt;
  if (rules.divisor != nullptr) {
    if (std::optional<Json> list = ListOfMultiples(rules)) return list;
    if (TypeOf(*rules.divisor) == kInteger) types &= kInteger;
  }
  if ((types & kFraction) != 0) return FractionSchema(rules, context);
  if ((types & kInteger) != 0) return IntegerSchema(rules, context);
  return std::nullopt;
}

}  // namespace chorus::schema
