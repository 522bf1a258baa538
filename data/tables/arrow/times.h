// Dates and times as ISO 8601 text, and back.
#pragma once

#include <arrow/type_fwd.h>

#include <optional>
#include <string>

namespace chorus::tables {

// `type` is a date, a time of day or a timestamp. None for a value outside the years 0 to 9999 or
// outside a day.
std::optional<std::string> FormatTime(int64_t value, const arrow::DataType& type);
std::optional<int64_t> ParseTime(const std::string& text, const arrow::DataType& type);

}  // namespace chorus::tables
