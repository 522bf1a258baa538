// Writes shapes as the JSON Schema that XGrammar gets.
#pragma once

#include "text/schema/mask/shapes.h"

namespace chorus::schema {

// How many shapes may lie on the way from the root to another. XGrammar follows them recursively.
inline constexpr int kMaxShapeDepth = 400;

// Leaves out what has no value, as a mask must never lead into a dead end. What is used twice goes
// into $defs, under names that depend only on the result.
absl::StatusOr<Json> WriteShapes(const std::vector<Shape>& shapes, MaskContext& context);

}  // namespace chorus::schema
