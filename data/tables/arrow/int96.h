// Spark's and Impala's timestamps, which have more range and digits than any one of Arrow's units.
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>
#include <parquet/file_reader.h>

namespace chorus::tables {

// Scans the file's INT96 columns to find a time unit that holds all their values exactly.
arrow::Result<arrow::TimeUnit::type> ChooseInt96Unit(parquet::ParquetFileReader& file);

}  // namespace chorus::tables
