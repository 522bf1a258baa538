// Reads and writes JSON without exceptions, in linear time, keeping the order of keys.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace chorus {

// Looking up a key takes time linear in the object's size: iterate over large objects.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 200;

// For a value that goes some levels down into a record, which must still parse.
inline constexpr int kMaxSettingDepth = kMaxJsonDepth - 20;

// What becomes of an integer beyond 64 bits: the nearest double, or a binary value that holds its
// digits. DumpJson and templates print that as it was written.
enum class LongIntegers { kRounded, kKept };

// Python writes NaN and Infinity as bare words; they are read as null. A repeated key keeps its
// first place and its last value, as in Python.
absl::StatusOr<Json> ParseJson(std::string_view text, int64_t max_values = INT64_MAX,
                               LongIntegers long_integers = LongIntegers::kRounded);

// Reads a file that holds one object, in any encoding of ReadTextFile. Errors name the file.
absl::StatusOr<Json> ReadJsonObject(const std::filesystem::path& path);

// The same, with an empty object for a file that doesn't exist.
absl::StatusOr<Json> ReadOptionalJsonObject(const std::filesystem::path& path);

// The text of an integer that LongIntegers::kKept has kept.
std::string_view DigitsOf(const Json& long_integer);

// The member `key`; null if it is missing or null, or if `object` is no object.
const Json* FindMember(const Json& object, std::string_view key);

// Refuses a value that is nested deeper than kMaxSettingDepth.
absl::Status CheckSettingDepth(const Json& value, int depth = 0);

// Takes the members that are null out of `value` and all that it holds.
void EraseNullMembers(Json& value);

// Never throws: bytes that aren't UTF-8 become U+FFFD. With no indent, or with a long integer, one
// line.
std::string DumpJson(const Json& value, int indent = -1);

// A value as CBOR, and back. It keeps the order of keys, every bit of a number, and long integers.
std::string ToCbor(const Json& value);
absl::StatusOr<Json> FromCbor(std::string_view bytes);

// `text` as a JSON string, quotes included.
std::string QuoteJson(std::string_view text);

// A value shortened to fit in an error message.
std::string PreviewJson(const Json& value);

}  // namespace chorus
