// Turns a schema's JSON into nodes, and refuses one that is malformed or beyond the limits.
#pragma once

#include "text/schema/node.h"

namespace chorus::schema {

// How many of allOf, $ref and the like may lead from one to the next on the same value.
inline constexpr int kMaxInPlaceDepth = 100;

// The nodes point into `document`. Definitions that nothing refers to are not read.
absl::StatusOr<NodeGraph> ReadNodes(const Json& document);

}  // namespace chorus::schema
