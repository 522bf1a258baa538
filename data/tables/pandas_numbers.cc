#include "data/tables/pandas_numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

constexpr int kDecimalsOfPandas = 15;  // it ignores any more
constexpr int kMaxWholeDigits = 18;    // which always fit 64 bits

// The first number outside strings. If there is none, the empty end of `json`.
std::string_view FindNumber(std::string_view json) {
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    if (json[at] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (json[at] == '\\') ++at;
    } else if (json[at] == '-' || absl::ascii_isdigit(json[at])) {
      return json.substr(at, json.find_first_not_of("+-.0123456789Ee", at) - at);
    }
  }
  return json.substr(json.size());
}

// A number without its sign.
struct Numeral {
  // The arithmetic of pandas, in which each step rounds.
  double AsPandasReadsIt() const {
    constexpr std::array<double, kDecimalsOfPandas + 1> kTenths = {
        1,    1e-1, 1e-2,  1e-3,  1e-4,  1e-5,  1e-6,  1e-7,
        1e-8, 1e-9, 1e-10, 1e-11, 1e-12, 1e-13, 1e-14, 1e-15};
    const auto value_of = [](std::string_view digits) {
      uint64_t value = 0;
      return absl::SimpleAtoi(digits, &value) ? static_cast<double>(value) : 0;
    };
    const std::string_view read = std::string_view(decimals).substr(0, kDecimalsOfPandas);
    return (value_of(whole) + value_of(read) * kTenths[read.size()]) * std::pow(10.0, exponent);
  }

  std::string Text() const {
    return absl::StrCat(whole, decimals.empty() ? "" : ".", decimals,
                        exponent == 0 ? "" : absl::StrCat("e", exponent));
  }

  std::string whole;
  std::string decimals;
  int exponent = 0;
};

// Spells `digits` times ten to the `scale` with that exponent, and with the fewest decimals.
Numeral WithExponent(std::string digits, int scale, int exponent) {
  if (scale >= exponent) return {digits.append(scale - exponent, '0'), "", exponent};
  const size_t decimals = exponent - scale;
  if (digits.size() <= decimals) digits.insert(0, decimals + 1 - digits.size(), '0');
  const size_t point = digits.size() - decimals;
  return {digits.substr(0, point), digits.substr(point), exponent};
}

// `text` is a number without its sign.
std::string Respelled(std::string_view text) {
  const std::string_view mantissa = text.substr(0, text.find_first_of("eE"));
  const size_t point = std::min(mantissa.find('.'), mantissa.size());
  Numeral given{std::string(mantissa.substr(0, point)),
                std::string(mantissa.substr(std::min(point + 1, mantissa.size())))};
  double value = 0;
  if (point == text.size() || !absl::SimpleAtod(text, &value) || !std::isnormal(value) ||
      (mantissa != text && !absl::SimpleAtoi(text.substr(mantissa.size() + 1), &given.exponent)) ||
      given.AsPandasReadsIt() == value) {
    return std::string(text);
  }
  std::string digits = given.whole + given.decimals;
  const size_t end = digits.find_last_not_of('0') + 1;
  const int scale = given.exponent + static_cast<int>(point) - static_cast<int>(end);
  digits.erase(end).erase(0, digits.find_first_not_of('0'));

  // Tries no exponent first, as the easiest to read, and then each that leaves few enough digits.
  const int lowest = scale + static_cast<int>(digits.size()) - kMaxWholeDigits;
  for (int next = scale + kDecimalsOfPandas + 1, exponent = 0; next >= lowest; exponent = --next) {
    if (exponent < lowest) continue;
    Numeral other = WithExponent(digits, scale, exponent);
    if (exponent == 0 && other.decimals.empty()) other.decimals = "0";  // or it is an integer
    for (; other.decimals.size() <= kDecimalsOfPandas; other.decimals += '0') {
      if (other.AsPandasReadsIt() == value) return other.Text();
    }
  }
  return std::string(text);
}

}  // namespace

bool HasHugeNumber(std::string_view json) {
  for (std::string_view number; !(number = FindNumber(json)).empty();) {
    json.remove_prefix(number.end() - json.begin());
    const std::string_view whole = number.substr(0, number.find_first_of(".eE"));
    int64_t negative = 0;
    uint64_t positive = 0;
    if (whole.size() > kMaxWholeDigits && !absl::SimpleAtoi(whole, &negative) &&
        !absl::SimpleAtoi(whole, &positive)) {
      return true;
    }
  }
  return false;
}

void AppendRespelled(std::string_view json, std::string& out) {
  while (!json.empty()) {
    std::string_view number = FindNumber(json);
    if (number.starts_with('-')) number.remove_prefix(1);
    out.append(json.begin(), number.begin());
    out += Respelled(number);
    json.remove_prefix(number.end() - json.begin());
  }
}

}  // namespace chorus
