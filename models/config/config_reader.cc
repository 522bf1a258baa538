#include "models/config/config_reader.h"

#include <algorithm>

#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

bool IsCount(const Json& value, int least) {
  const double number = value.is_number() ? value.get<double>() : -1;
  return number >= least && number <= 1 << 30 && number == static_cast<int>(number);
}

}  // namespace

const Json* ConfigReader::Find(std::string_view key) {
  read_.emplace(key);
  return FindMember(object_, key);
}

bool ConfigReader::IsNull(std::string_view key) const {
  return object_.contains(key) && FindMember(object_, key) == nullptr;
}

void ConfigReader::Refuse(std::string_view key, std::string_view why) {
  const Json* value = Find(key);
  Merge(
      Invalid(prefix_, key, " is ", value != nullptr ? PreviewJson(*value) : "not set", "; ", why));
}

template <typename T, typename Accepts>
T ConfigReader::Get(std::string_view key, std::optional<T> fallback, T harmless,
                    std::string_view expected, Accepts accepts) {
  const Json* value = Find(key);
  if (value == nullptr && fallback) return *std::move(fallback);
  if (value != nullptr && accepts(*value)) return value->get<T>();
  Refuse(key, absl::StrCat("expected ", expected));
  return harmless;
}

int ConfigReader::Count(std::string_view key, std::optional<int> fallback, int least) {
  return Get(key, fallback, 1, absl::StrCat("a whole number from ", least, " to 2^30"),
             [&](const Json& value) { return IsCount(value, least); });
}

double ConfigReader::Positive(std::string_view key, std::optional<double> fallback) {
  return Get(key, fallback, 1.0, "a number above 0",
             [](const Json& value) { return value.is_number() && value.get<double>() > 0; });
}

bool ConfigReader::Flag(std::string_view key, bool fallback) {
  return Get<bool>(key, fallback, fallback, "true or false",
                   [](const Json& value) { return value.is_boolean(); });
}

std::string ConfigReader::Text(std::string_view key, std::optional<std::string> fallback) {
  return Get<std::string>(key, std::move(fallback), "", "a string",
                          [](const Json& value) { return value.is_string(); });
}

std::vector<std::string> ConfigReader::TextList(std::string_view key) {
  using List = std::vector<std::string>;
  return Get<List>(key, List(), {}, "a list of strings", [](const Json& value) {
    return value.is_array() && std::all_of(value.begin(), value.end(),
                                           [](const Json& item) { return item.is_string(); });
  });
}

std::vector<int> ConfigReader::CountList(std::string_view key, int least) {
  using List = std::vector<int>;
  return Get<List>(key, List(), {}, absl::StrCat("a list of whole numbers from ", least),
                   [&](const Json& value) {
                     return value.is_array() &&
                            std::all_of(value.begin(), value.end(),
                                        [&](const Json& item) { return IsCount(item, least); });
                   });
}

void ConfigReader::Require(std::string_view key, const Json& only) {
  if (const Json* value = Find(key); value != nullptr && *value != only) {
    Refuse(key, "chorus implements only " + DumpJson(only));
  }
}

}  // namespace chorus
