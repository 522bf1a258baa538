// Parses one record of CSV or TSV.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace chorus {

struct CsvDialect {
  std::optional<char> separator;  // none for one column, whose cells may hold commas etc.
  bool padded = false;            // spaces follow each separator
};

struct CsvRecord {
  size_t filled_cells() const;

  std::vector<std::string> cells;  // at most kMaxColumns + 1
  size_t bytes = 0;                // with its line ending
  int64_t lines = 1;
  // A cell starts with a quote and doesn't end with one. It was read as if it had no quoting, so
  // that it doesn't swallow the rows after it.
  bool stray_quote = false;
  bool may_be_rows = false;  // set by CsvRows if its lines each look like a whole row
};

// Parses the record at the start of `text`. None if more text is needed to find its end.
std::optional<CsvRecord> ParseCsvRecord(std::string_view text, bool at_end,
                                        const CsvDialect& dialect);

}  // namespace chorus
