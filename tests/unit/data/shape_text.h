// Writes a Shape in one line, such as {name:text,scores:[real]}, for tests to compare.
#pragma once

#include <array>
#include <string>

#include "data/tables/column_shapes.h"

namespace chorus {

inline std::string ShapeText(const Shape& shape) {
  if (shape.kind == Shape::Kind::kList) return "[" + ShapeText(shape.children[0]) + "]";
  if (shape.kind == Shape::Kind::kAny) return "json";
  if (shape.kind != Shape::Kind::kObject)
    return std::array{"null", "bool", "int", "real", "text"}.at(static_cast<size_t>(shape.kind));
  std::string text;
  for (size_t i = 0; i < shape.keys.size(); ++i)
    text += (i == 0 ? "{" : ",") + shape.keys[i] + ":" + ShapeText(shape.children[i]);
  return text + "}";
}

}  // namespace chorus
