// Finds the separator and the header of a CSV file, which may have a title above it.
#pragma once

#include <span>

#include "data/input/text/csv_record.h"

namespace chorus {

struct CsvHeader {
  CsvDialect dialect;
  size_t offset = 0;
  int64_t line = 1;
  bool under_title = false;
};

// `start` is the start of the file. `usual` is the separator that its name suggests.
CsvHeader FindCsvHeader(std::string_view start, char usual, std::span<const std::string> wanted);

}  // namespace chorus
