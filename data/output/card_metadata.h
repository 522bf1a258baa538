// Reads and writes a dataset card's YAML front matter, so that untouched values keep their meaning.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus {

struct Card {
  // An unquoted scalar that may not be a string, such as 1.0, `no` or a date, is stored as a JSON
  // binary value with its spelling, so that it is written back unchanged.
  Json metadata = Json::object();
  std::string text;  // the Markdown after the front matter
};

absl::StatusOr<Card> ParseCard(std::string_view content);
std::string FormatCard(const Card& card);

// The spelling of the scalar `key`; `fallback` if `object` has none.
std::string ScalarOf(const Json& object, std::string_view key, std::string_view fallback = "");
// The spelling of a scalar `value`, such as a list's item.
std::string ScalarText(const Json& value);

}  // namespace chorus
