// Gives each output column a type: that of the input, or else one for the shape of its values.
#pragma once

#include <arrow/result.h>
#include <arrow/type.h>

#include <map>

#include "data/tables/arrow/categories.h"
#include "data/tables/tables.h"

namespace chorus::tables {

struct OutputSchema {
  std::shared_ptr<arrow::Schema> schema;
  std::map<int, Categories> categories;  // by the index of each dictionary column
};

// The arguments are as in ParquetRequest.
arrow::Result<OutputSchema> ChooseSchema(std::span<const Column> columns,
                                         std::span<const std::string> schemas,
                                         std::span<const std::string> untyped);

// Serialize and parse a schema, in the form that RowSource::schema returns.
std::string SchemaBytes(const arrow::Schema& schema);
arrow::Result<std::shared_ptr<arrow::Schema>> ParseSchema(const std::string& bytes);

}  // namespace chorus::tables
