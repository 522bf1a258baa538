// Parses one record of CSV or TSV.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace chorus {

struct CsvDialect {
  std::optional<char> separator;  // none if there is one column, whose cells may hold any
  bool padded = false;            // spaces follow each separator
};

struct CsvRecord {
  size_t filled_cells() const;

  std::vector<std::string> cells;  // no more than one over kMaxColumns
  size_t bytes = 0;                // with its line ending
  int64_t lines = 1;
  // A cell starts with a quote and doesn't end with one. It was read as if it had no quoting, so
  // that it doesn't swallow the rows after it.
  bool stray_quote = false;
  bool may_be_rows = false;  // for the reader, who knows the header, to say
};

// The record at the start of `text`, or none if it may go on past the end.
std::optional<CsvRecord> ParseCsvRecord(std::string_view text, bool at_end,
                                        const CsvDialect& dialect);

}  // namespace chorus
