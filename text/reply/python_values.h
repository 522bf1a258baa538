// Reads and writes values as Python does, since transformers defines response templates by it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "util/json.h"

namespace chorus::reply {

// json.loads. Integers keep all their digits. NaN and Infinity, which JSON lacks, become null.
absl::StatusOr<Json> LoadJsonValue(std::string_view text);
// json.dumps with ensure_ascii=False.
std::string DumpSpacedJson(const Json& value);

// int() and float(), for ASCII digits.
std::optional<Json> ReadInteger(std::string_view text);
std::optional<double> ReadFloat(std::string_view text);

// Whether it is a string with at least one character.
bool IsFilledString(const Json& value);
// bool() of the member `key`, or `fallback` if there is none.
bool IsSet(const Json& object, std::string_view key, bool fallback = false);

// Builds an object in linear time. Json itself searches all earlier keys for each new one.
class ObjectBuilder {
 public:
  bool Has(std::string_view key) const { return places_.contains(key); }
  // A new member is null.
  Json& operator[](std::string_view key);
  Json Finish() &&;

 private:
  absl::flat_hash_map<std::string, size_t> places_;
  std::vector<std::pair<std::string, Json>> members_;
};

}  // namespace chorus::reply
