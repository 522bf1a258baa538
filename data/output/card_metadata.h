// Reads and writes the YAML at the top of a card, so that what isn't changed keeps its meaning.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus {

struct Card {
  // A scalar that may be more than text, such as 1.0, `no` or a date, is a binary value with its
  // spelling. Its type is left to whoever reads the card.
  Json metadata = Json::object();
  std::string text;  // all that follows
};

absl::StatusOr<Card> ParseCard(std::string_view content);
std::string FormatCard(const Card& card);

// The spelling of the scalar `key`; `fallback` if `object` has none.
std::string ScalarOf(const Json& object, std::string_view key, std::string_view fallback = "");
// Likewise, of a list's item.
std::string ScalarText(const Json& value);

}  // namespace chorus
