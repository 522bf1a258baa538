// Columns whose type comes from a JSON Schema, so that it is the same whatever values a job has.
#pragma once

#include <span>

#include "data/tables/column_shapes.h"
#include "util/json.h"

namespace chorus {

// Gives each column that `declared` names the shape of its schema there. A part of the shape that
// cannot hold its value in some row, such as an integer beyond 64 bits, becomes kAny.
absl::Status DeclareColumns(const Json& declared, RowReplay rows, std::span<Column> columns);

// Visits the rows that DeclareColumns has seen, with the values of declared columns spelled as they
// are stored: 2.0 in an integer is 2, and a key that a struct lacks is null.
absl::Status VisitRowsToStore(std::span<const Column> columns, RowReplay rows, VisitRow visit);

}  // namespace chorus
