#include "data/input/text/csv_record.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "data/row_source.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// The position of the first quote that is not doubled, or text.size().
size_t FindClosingQuote(std::string_view text, size_t from) {
  size_t at = text.find('"', from);
  while (at < text.size() - 1 && text[at + 1] == '"') at = text.find('"', at + 2);
  return std::min(at, text.size());
}

int64_t CountLineBreaks(std::string_view text) {
  const int64_t feeds = std::ranges::count(text, '\n');
  return feeds > 0 ? feeds : std::ranges::count(text, '\r');
}

}  // namespace

size_t CsvRecord::filled_cells() const {
  return std::ranges::count_if(cells, [](const auto& cell) { return !StripSpace(cell).empty(); });
}

std::optional<CsvRecord> ParseCsvRecord(std::string_view text, bool at_end,
                                        const CsvDialect& dialect) {
  const auto ends_cell = [&](char byte) {
    return byte == '\n' || byte == '\r' || byte == dialect.separator;
  };
  const auto skip_spaces = [&](size_t from) {
    return std::min(text.find_first_not_of(' ', from), text.size());
  };
  CsvRecord record;
  size_t at = 0;
  for (;; ++at) {
    if (dialect.padded) at = skip_spaces(at);
    std::optional<std::string> cell;
    if (at < text.size() && text[at] == '"') {
      const size_t close = FindClosingQuote(text, at + 1);
      const size_t after = skip_spaces(close + 1);
      if (after == text.size() && !at_end) return std::nullopt;
      if (close < text.size() && (after == text.size() || ends_cell(text[after]))) {
        cell = absl::StrReplaceAll(text.substr(at + 1, close - at - 1), {{"\"\"", "\""}});
        record.lines += CountLineBreaks(*cell);
        at = after;
      } else {
        record.stray_quote = true;
      }
    }
    if (!cell) {
      cell.emplace(text.begin() + at, std::find_if(text.begin() + at, text.end(), ends_cell));
      at += cell->size();
    }
    if (record.cells.size() <= kMaxColumns) record.cells.push_back(*std::move(cell));
    if (at == text.size() || text[at] != dialect.separator) break;
  }
  const std::string_view ending = text.substr(at, 2);
  if (!at_end && (ending.empty() || ending == "\r")) return std::nullopt;
  record.bytes = at + (ending == "\r\n" ? 2 : std::min<size_t>(ending.size(), 1));
  return record;
}

}  // namespace chorus
