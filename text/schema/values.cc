#include "text/schema/values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace chorus::schema {
namespace {

// All the digits of a number's whole part, with its sign.
std::string WholeDigits(const Json& number) {
  if (number.is_binary()) return std::string(DigitsOf(number));
  if (!number.is_number_float()) return number.dump();
  const double whole = std::trunc(number.get<double>());
  return whole == 0 ? "0" : absl::StrFormat("%.0f", whole);
}

// A number's magnitude as digits × 10^exponent. The digits don't end in 0, so zero has none.
struct Decimal {
  std::string digits;
  int exponent = 0;
};

// For a double, the shortest decimal that rounds to it, which is what its author wrote.
Decimal ToDecimal(const Json& number) {
  Decimal result;
  if (number.is_number_float()) {
    std::array<char, 32> buffer{};
    const char* end = std::to_chars(buffer.begin(), buffer.end(), std::abs(number.get<double>()),
                                    std::chars_format::scientific)
                          .ptr;
    const std::string_view text(buffer.data(), end);
    result.digits = text.substr(0, text.find('e'));
    std::erase(result.digits, '.');
    if (absl::SimpleAtoi(text.substr(text.find('e') + 1), &result.exponent))
      result.exponent -= static_cast<int>(result.digits.size()) - 1;
  } else {
    result.digits = WholeDigits(number);
    std::erase(result.digits, '-');
  }
  for (; result.digits.ends_with('0'); ++result.exponent) result.digits.pop_back();
  return result;
}

bool IsDecimalMultiple(const Decimal& number, const Decimal& divisor) {
  if (number.digits.empty()) return true;
  uint64_t modulus = 0;
  if (number.exponent < divisor.exponent || !absl::SimpleAtoi(divisor.digits, &modulus))
    return false;
  absl::uint128 rest = 0;
  for (const char digit : number.digits) rest = (rest * 10 + (digit - '0')) % modulus;
  for (int i = divisor.exponent; i < number.exponent; ++i) rest = rest * 10 % modulus;
  return rest == 0;
}

void AppendEqualityKey(const Json& value, std::string& key) {
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    absl::StrAppend(&key, "s", text.size(), ":", text);
  } else if (value.is_array()) {
    key += '[';
    for (const Json& item : value) AppendEqualityKey(item, key);
    key += ']';
  } else if (value.is_object()) {
    std::vector<std::pair<std::string_view, const Json*>> members;
    for (const auto& [name, member] : value.get_ref<const Json::object_t&>())
      members.emplace_back(name, &member);
    std::ranges::sort(members);
    key += '{';
    for (const auto& [name, member] : members) {
      absl::StrAppend(&key, name.size(), ":", name);
      AppendEqualityKey(*member, key);
    }
    key += '}';
  } else {
    absl::StrAppend(&key, TypeOf(value) == kInteger ? WholeDigits(value) : value.dump(), ",");
  }
}

bool FindPointer(const Json& part, const Json& whole, std::string& pointer) {
  if (&part == &whole) return true;
  if (!whole.is_structured()) return false;
  size_t index = 0;
  for (auto member = whole.begin(); member != whole.end(); ++member, ++index) {
    if (!FindPointer(part, *member, pointer)) continue;
    pointer.insert(0, PointerStep(whole.is_object() ? member.key() : absl::StrCat(index)));
    return true;
  }
  return false;
}

}  // namespace

Types TypeOf(const Json& value) {
  if (value.is_null()) return kNull;
  if (value.is_boolean()) return kBoolean;
  if (value.is_string()) return kString;
  if (value.is_array()) return kArray;
  if (value.is_object()) return kObject;
  if (!value.is_number_float()) return kInteger;
  return std::trunc(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
}

int CompareNumbers(const Json& a, const Json& b) {
  // Rounding keeps the order, so only numbers that round alike need their digits.
  const double x = ToDouble(a), y = ToDouble(b);
  if (x != y) return x < y ? -1 : 1;
  if (std::abs(x) < 0x1p53) return 0;
  const std::string p = WholeDigits(a), q = WholeDigits(b);
  if (p == q) return 0;
  const bool is_shorter = p.size() != q.size() ? p.size() < q.size() : p < q;
  return is_shorter == (x > 0) ? -1 : 1;
}

double ToDouble(const Json& number) {
  if (!number.is_binary()) return number.get<double>();
  double value = 0;
  return absl::SimpleAtod(DigitsOf(number), &value) ? value : 0;
}

bool IsMultiple(const Json& number, const Json& divisor, Reading reading) {
  if (reading == Reading::kSpecification ||
      !(number.is_number_float() || divisor.is_number_float()))
    return IsDecimalMultiple(ToDecimal(number), ToDecimal(divisor));
  const double quotient = ToDouble(number) / ToDouble(divisor);
  if (divisor.is_number_float() && std::isfinite(quotient)) return std::trunc(quotient) == quotient;
  return std::fmod(ToDouble(number), ToDouble(divisor)) == 0;
}

std::string EqualityKey(const Json& value) {
  std::string key;
  AppendEqualityKey(value, key);
  return key;
}

std::string PointerStep(std::string_view key) {
  return "/" + absl::StrReplaceAll(key, {{"~", "~0"}, {"/", "~1"}});
}

std::string PointerTo(const Json& part, const Json& whole) {
  std::string pointer;
  FindPointer(part, whole, pointer);
  return pointer;
}

}  // namespace chorus::schema
