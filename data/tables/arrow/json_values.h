// Arrow's values as JSON, and back. Bytes are Base64, and decimals, dates and times are strings.
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <span>
#include <string>

namespace chorus::tables {

// False for unions and a few other types, which Parquet cannot hold either.
bool CanConvert(const arrow::DataType& type);

// Stops early once `json` is over kMaxRowBytes.
void AppendJson(const arrow::Array& array, int64_t index, std::string& json);

// Each value is valid JSON.
arrow::Result<std::shared_ptr<arrow::Array>> BuildArray(
    const std::shared_ptr<arrow::DataType>& type, std::span<const std::string_view> values);

// Whether `type` is the arrow.json extension, which `datasets` uses for values of mixed types.
bool IsJsonType(const arrow::DataType& type);

}  // namespace chorus::tables
