#include "data/input/text/csv_header.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "absl/strings/match.h"
#include "tasks/column_names.h"

namespace chorus {
namespace {

constexpr size_t kRecordsExamined = 50;

struct HeaderGuess {
  CsvHeader header;
  bool has_wanted_name = false;
  size_t agreeing = 0;  // how many records have as many cells as the header
  size_t width = 0;

  // Prefers an earlier header: with a wrong separator, a data cell may seem to be a wanted name.
  auto rank() const {
    const size_t earliness = has_wanted_name && agreeing > 1 ? SIZE_MAX - header.offset : 0;
    return std::tuple(has_wanted_name, width > 1, earliness, agreeing, width);
  }
};

bool HasWantedName(const CsvRecord& record, std::span<const std::string> wanted) {
  return std::ranges::any_of(record.cells, [&](const std::string& cell) {
    return std::ranges::count(wanted, LooseName(cell), LooseName) > 0;
  });
}

bool IsPadded(std::string_view line, char separator) {
  bool quoted = false;
  for (size_t i = 0; i + 1 < line.size(); ++i) {
    quoted ^= line[i] == '"';
    if (!quoted && line[i] == separator && line[i + 1] == ' ') return true;
  }
  return false;
}

// `header` gives the separator to try, and the offset at which to start.
HeaderGuess GuessHeader(std::string_view text, CsvHeader header,
                        std::span<const std::string> wanted) {
  std::vector<std::pair<CsvHeader, CsvRecord>> records;
  std::map<size_t, size_t> by_width;
  while (header.offset < text.size() && records.size() < kRecordsExamined) {
    const std::string_view rest = text.substr(header.offset);
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    const char separator = *header.dialect.separator;
    CsvHeader here = header;
    here.dialect.padded = IsPadded(line, separator);
    const CsvRecord record = *ParseCsvRecord(rest, /*at_end=*/true, here.dialect);
    header.offset += record.bytes;
    header.line += record.lines;
    if (record.filled_cells() == 0) continue;
    here.under_title = !records.empty();
    records.emplace_back(here, record);
    if (!record.stray_quote) ++by_width[record.cells.size()];
  }

  // A title fills fewer cells than the header below it.
  HeaderGuess best{header};
  size_t fullest = 0;
  for (const auto& [place, record] : records) {
    const size_t filled = record.filled_cells();
    if (filled <= fullest) continue;
    const size_t width = record.cells.size();
    const HeaderGuess guess{place, HasWantedName(record, wanted), by_width[width], width};
    const bool is_better = best.has_wanted_name
                               ? guess.has_wanted_name && fullest == 1
                               : guess.has_wanted_name || (fullest == 1 && guess.agreeing > 1);
    if (fullest == 0 || is_better) best = guess;
    // An empty first cell is pandas' unnamed index column, so this record is no title.
    if (best.has_wanted_name && record.cells[0].empty()) break;
    fullest = filled;
  }
  if (best.width == 1) best.header.dialect = {};
  return best;
}

}  // namespace

CsvHeader FindCsvHeader(std::string_view start, char usual, std::span<const std::string> wanted) {
  // Excel obeys a first line such as "sep=;".
  if (absl::StartsWithIgnoreCase(start, "sep=") && start.find_first_of("\r\n") == 5) {
    return GuessHeader(start, {.dialect = {start[4]}, .offset = 5}, wanted).header;
  }
  HeaderGuess best = GuessHeader(start, {.dialect = {usual}}, wanted);
  for (const char separator : {',', ';', '\t', '|'}) {
    const HeaderGuess guess = GuessHeader(start, {.dialect = {separator}}, wanted);
    if (guess.rank() > best.rank()) best = guess;
  }
  return best.header;
}

}  // namespace chorus
