#include "text/reply/python_values.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "text/chat/jinja/printing.h"
#include "util/utf8.h"

namespace chorus::reply {
namespace {

void AppendSpacedJson(const Json& value, std::string& text) {
  if (!value.is_structured()) {
    text += value.is_number_float() ? jinja::FloatText(value.get<double>()) : DumpJson(value);
    return;
  }
  text += value.is_object() ? '{' : '[';
  for (auto member = value.begin(); member != value.end(); ++member) {
    if (member != value.begin()) text += ", ";
    if (value.is_object()) text += QuoteJson(member.key()) + ": ";
    AppendSpacedJson(*member, text);
  }
  text += value.is_object() ? '}' : ']';
}

// Without the space around the number, and the underscores that Python allows between digits.
std::string BareNumber(std::string_view text) {
  text = StripSpace(text);
  std::string bare;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool separates = text[i] == '_' && i > 0 && i + 1 < text.size() &&
                           absl::ascii_isdigit(text[i - 1]) && absl::ascii_isdigit(text[i + 1]);
    if (!separates) bare += text[i];
  }
  return bare;
}

}  // namespace

absl::StatusOr<Json> LoadJsonValue(std::string_view text) {
  return ParseJson(text, INT64_MAX, LongIntegers::kKept);
}

std::string DumpSpacedJson(const Json& value) {
  std::string text;
  AppendSpacedJson(value, text);
  return text;
}

std::optional<Json> ReadInteger(std::string_view text) {
  const std::string bare = BareNumber(text);
  std::string_view digits = bare;
  const bool negative = absl::ConsumePrefix(&digits, "-");
  if (!negative) absl::ConsumePrefix(&digits, "+");
  if (digits.empty() || !std::ranges::all_of(digits, absl::ascii_isdigit)) return std::nullopt;
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size() - 1));
  absl::StatusOr<Json> value = LoadJsonValue((negative ? "-" : "") + std::string(digits));
  if (!value.ok()) return std::nullopt;
  return std::make_optional<Json>(*std::move(value));
}

std::optional<double> ReadFloat(std::string_view text) {
  const std::string bare = BareNumber(text);
  double value = 0;
  // Abseil also reads hexadecimal numbers and "nan(…)", which Python doesn't.
  if (bare.find_first_of("xX(") != std::string::npos || !absl::SimpleAtod(bare, &value))
    return std::nullopt;
  return value;
}

bool IsFilledString(const Json& value) {
  return value.is_string() && !value.get_ref<const std::string&>().empty();
}

bool IsSet(const Json& object, std::string_view key, bool fallback) {
  if (!object.contains(key)) return fallback;
  const Json& value = object[key];
  if (value.is_string()) return IsFilledString(value);
  return !value.empty() && value != false && value != 0;
}

Json& ObjectBuilder::operator[](std::string_view key) {
  const auto [place, is_new] = places_.try_emplace(key, members_.size());
  if (is_new) members_.emplace_back(key, nullptr);
  return members_[place->second].second;
}

Json ObjectBuilder::Finish() && {
  Json object = Json::object();
  auto& entries = object.get_ref<Json::object_t&>();
  entries.reserve(members_.size());
  for (auto& [key, value] : members_) entries.emplace_back(std::move(key), std::move(value));
  return object;
}

}  // namespace chorus::reply
