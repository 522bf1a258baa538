// Parquet and Arrow files. Their values travel through a job as JSON, and come back exactly.
#pragma once

#include <filesystem>
#include <memory>

#include "data/row_source.h"
#include "data/tables/column_shapes.h"

namespace chorus {

struct ParquetRequest {
  RowReplay rows;
  std::span<const Column> columns;
  // The input's schemas. A column takes its type from these, or from its Shape if they lack it or
  // it is declared or listed in `untyped`.
  std::span<const std::string> schemas;
  std::span<const std::string> untyped;
  uint64_t shard_bytes;  // start a new shard once one reaches this size
  absl::FunctionRef<std::filesystem::path(int shard)> path_of;
};

// A column whose value is the same in all of a file, and is in the name of a folder.
struct PartitionValue {
  std::string name;
  std::string json;
  bool is_integer = false;  // the column is an integer in every file
};

class Tables {
 public:
  using Source = absl::StatusOr<std::unique_ptr<RowSource>>;

  virtual ~Tables() = default;

  // `name` is for messages.
  virtual Source ReadParquet(const std::filesystem::path& path, const std::string& name) const = 0;
  virtual Source ReadArrow(const std::filesystem::path& path, const std::string& name) const = 0;
  // Returns `schema` plus the partition columns that it lacks.
  virtual std::string AddPartitions(const std::string& schema,
                                    std::span<const PartitionValue> values) const = 0;

  // Refuses input columns that could not be written.
  virtual absl::Status CheckWritable(std::span<const std::string> schemas) const = 0;
  // Returns how many files it has written and synced.
  virtual absl::StatusOr<int> WriteParquet(const ParquetRequest& request) const = 0;
};

// Arrow is in a module beside the program. Its hundred libraries take longer to load than a small
// model, and only rank 0 of a job with such a file needs them.
absl::StatusOr<const Tables*> LoadTables();

}  // namespace chorus

// The module's entry point.
extern "C" const chorus::Tables* ChorusTables();
