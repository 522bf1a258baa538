// Spark's and Impala's timestamps, which have more range and digits than any one of Arrow's units.
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>
#include <parquet/file_reader.h>

namespace chorus::tables {

// The unit that holds all such values of the file. It reads them to find out.
arrow::Result<arrow::TimeUnit::type> ChooseInt96Unit(parquet::ParquetFileReader& file);

}  // namespace chorus::tables
