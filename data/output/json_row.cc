#include "data/output/json_row.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "util/json_text.h"
#include "util/utf8.h"

namespace chorus {

JsonObjectText::JsonObjectText(const InputRow& row, std::span<const std::string> replaced) {
  if (std::ranges::none_of(replaced,
                           [&](const std::string& name) { return row.columns.contains(name); })) {
    text_ += absl::StripAsciiWhitespace(std::string_view(row.text).substr(1, row.text.size() - 2));
    return;
  }
  for (const JsonMember& member : SplitJsonObject(row.text)) {
    if (std::ranges::count(replaced, member.key) == 0)
      absl::StrAppend(&text_, text_.size() > 1 ? "," : "", member.text);
  }
}

void JsonObjectText::AddRaw(std::string_view key, const absl::AlphaNum& value) {
  if (text_.size() > 1) text_ += ',';
  AddQuoted(key);
  text_ += ':';
  text_ += value.Piece();
}

void JsonObjectText::AddText(std::string_view key, std::string_view text) {
  AddRaw(key, "");
  AddQuoted(text);
}

void JsonObjectText::AddQuoted(std::string_view text) {
  if (FindInvalidUtf8(text) == std::string_view::npos) return AppendQuotedJson(text, text_);
  text_ += QuoteJson(text);
}

void JsonObjectText::AddMembersOf(std::string_view object) {
  absl::StrAppend(&text_, text_.size() > 1 ? "," : "", object.substr(1, object.size() - 2));
}

std::string IdListText(std::span<const TokenId> ids) { return "[" + absl::StrJoin(ids, ",") + "]"; }

}  // namespace chorus
