// The columns that a partitioned table keeps in the names of its folders, such as lang=en/.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/row_source.h"
#include "data/tables/tables.h"

namespace chorus {

// Those of each of `paths`, which start from the table's folder, as pyarrow reads them.
std::vector<std::vector<PartitionValue>> ReadPartitions(std::span<const std::string> paths);

// Adds them to each row that lacks them.
std::unique_ptr<RowSource> WithPartitions(std::unique_ptr<RowSource> rows,
                                          std::vector<PartitionValue> values);

}  // namespace chorus
