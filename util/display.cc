#include "util/display.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "util/utf8.h"

namespace chorus {

std::string Printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const DecodedChar next = DecodeUtf8(text);
    if (next.code_point < 0x20 || (next.code_point >= 0x7F && next.code_point < 0xA0)) {
      absl::StrAppendFormat(&shown, "\\u%04x", static_cast<uint32_t>(next.code_point));
    } else {
      AppendUtf8(next.code_point, shown);
    }
    text.remove_prefix(next.length);
  }
  return shown;
}

std::string PrintableLines(std::string_view text) {
  std::string shown;
  for (size_t end = 0; (end = text.find_first_of("\n\t")) != text.npos; text.remove_prefix(end + 1))
    absl::StrAppend(&shown, Printable(text.substr(0, end)), text.substr(end, 1));
  return shown + Printable(text);
}

std::string FormatDuration(double seconds) {
  if (seconds < 60) return absl::StrFormat("%.1f s", seconds);
  const auto whole = static_cast<int64_t>(seconds);
  if (whole < 3600) return absl::StrFormat("%d min %02d s", whole / 60, whole % 60);
  return absl::StrFormat("%d h %02d min", whole / 3600, whole / 60 % 60);
}

std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace chorus
