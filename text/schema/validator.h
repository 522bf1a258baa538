// Checks a value against a schema's nodes.
#pragma once

#include "absl/status/status.h"
#include "text/schema/node.h"

namespace chorus::schema {

// kInvalidArgument names the place and the keyword. The work is taken out of `steps_left`, and
// kResourceExhausted says that it ran out. A step is about one of a regular expression's.
absl::Status Validate(const Node& node, const Json& value, int64_t& steps_left);

// The same, without the cost of a message. Running out of steps counts as not valid.
bool IsValid(const Node& node, const Json& value, int64_t& steps_left);

}  // namespace chorus::schema
