// The type (Shape) that a JSON Schema gives a column.
#pragma once

#include "data/tables/column_shapes.h"
#include "util/json.h"

namespace chorus {

// A keyword of our own. If it is true, objects are stored as a struct only while each has all the
// listed keys, with values of their types. Otherwise they are stored as JSON, whole.
inline constexpr char kAllOrNothingKeyword[] = "x-chorus-all-or-nothing";

// Takes any draft, and never fails: a part that has no single type, or is beyond the limits, is
// kAny. An object has the keys that it lists, unless it expressly allows others. A union of objects
// has the keys of all.
Shape ShapeOfSchema(const Json& schema);

// The schema for a column of chats. Plain ones are a list of {role, content}. If any message
// differs from that, each is JSON, since a chat template would print the nulls that a struct is
// padded with.
Json SchemaOfChats();

}  // namespace chorus
