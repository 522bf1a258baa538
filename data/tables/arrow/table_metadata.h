// What pandas and `datasets` keep in a table's metadata, beyond its columns and their types.
#pragma once

#include <arrow/api.h>

#include <memory>
#include <optional>
#include <span>
#include <string>

namespace chorus::tables {

// pandas stores an index that counts evenly as its start and its step alone. One with a name is a
// user's column, such as an id.
struct RangeIndex {
  // None unless `schema` has such an index, of that many rows.
  static std::optional<RangeIndex> Find(const arrow::Schema& schema, int64_t rows);

  // As pandas would have written it with index=True.
  std::shared_ptr<arrow::Schema> AddTo(const arrow::Schema& schema) const;
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> AddTo(const arrow::RecordBatch& batch,
                                                           int64_t first_row) const;

  std::string name;
  int64_t start = 0;
  int64_t step = 1;
};

// The first shard's, as far as it holds for `fields`. Fails if shards number their classes
// differently.
arrow::Result<std::shared_ptr<arrow::KeyValueMetadata>> MergeMetadata(
    std::span<const std::shared_ptr<arrow::Schema>> shards, const arrow::FieldVector& fields);

}  // namespace chorus::tables
