// What pandas and `datasets` keep in a table's metadata, beyond its columns and their types.
#pragma once

#include <arrow/api.h>

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "data/tables/column_shapes.h"

namespace chorus::tables {

// pandas stores a RangeIndex in metadata, as start, stop and step. A named one is a user's column,
// such as an id, so it is restored as a column.
struct RangeIndex {
  // None unless `schema` has such an index, of that many rows.
  static std::optional<RangeIndex> Find(const arrow::Schema& schema, int64_t rows);

  // Adds the index as a column, as pandas would have written it with index=True.
  std::shared_ptr<arrow::Schema> AddTo(const arrow::Schema& schema) const;
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> AddTo(const arrow::RecordBatch& batch,
                                                           int64_t first_row) const;

  std::string name;
  int64_t start = 0;
  int64_t step = 1;
};

// The first shard's metadata, less what no longer matches `fields`. Fails if the shards' ClassLabel
// features differ.
arrow::Result<std::shared_ptr<arrow::KeyValueMetadata>> MergeMetadata(
    std::span<const std::shared_ptr<arrow::Schema>> shards, const arrow::FieldVector& fields);

// `datasets` raises an error for a row whose JSON has a huge number. This gives each column that
// has one a feature by which `datasets` returns that part as text. `metadata` may be null.
arrow::Status LeaveHugeNumbersAsText(std::span<const Column> columns,
                                     std::shared_ptr<arrow::KeyValueMetadata>& metadata);

}  // namespace chorus::tables
