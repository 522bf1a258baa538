// The columns that a partitioned table keeps in the names of its folders, such as lang=en/.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/row_source.h"
#include "data/tables/tables.h"

namespace chorus {

// The partition values of each path (relative to the table's folder), as pyarrow reads them.
std::vector<std::vector<PartitionValue>> ReadPartitions(std::span<const std::string> paths);

// Wraps `rows` so that each row gets the partition columns that it lacks.
std::unique_ptr<RowSource> WithPartitions(std::unique_ptr<RowSource> rows,
                                          std::vector<PartitionValue> values);

}  // namespace chorus
