// Writes one output row: an input row's columns, byte for byte, and then ours.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "data/input/input_row.h"
#include "text/token.h"
#include "util/json_text.h"

namespace chorus {

// A JSON object that grows a member at a time.
class JsonObjectText {
 public:
  JsonObjectText() = default;
  // Starts with the row's columns, less those that are named in `replaced`.
  JsonObjectText(const InputRow& row, std::span<const std::string> replaced);

  // Continues from the text that another object's unclosed() returned.
  explicit JsonObjectText(std::string unclosed) : text_(std::move(unclosed)) {}

  // Makes room for that many more bytes.
  void Reserve(size_t bytes) { text_.reserve(text_.size() + bytes); }
  // `value` is JSON already.
  void AddRaw(std::string_view key, const absl::AlphaNum& value);
  void AddText(std::string_view key, std::string_view text);

  // `object` is JSON, with at least one member.
  void AddMembersOf(std::string_view object);
  std::string Close() && { return std::move(text_) + "}"; }
  std::string unclosed() && { return std::move(text_); }

 private:
  void AddQuoted(std::string_view text);

  std::string text_ = "{";
};

std::string IdListText(std::span<const TokenId> ids);

// `format` gives an item's JSON. `first`, if it is given, comes before the items.
template <typename Items, typename Format>
std::string ListText(const Items& items, Format format, std::string_view first = "") {
  std::string text = absl::StrCat("[", first);
  for (const auto& item : items) absl::StrAppend(&text, text.size() > 1 ? "," : "", format(item));
  return text + "]";
}

}  // namespace chorus
