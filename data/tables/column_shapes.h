// Infers the columns of JSON rows, and the narrowest type (Shape) that holds all values of each.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace chorus {

// A RowReplay visits all rows on every call. Each is a JSON object without its line ending.
using VisitRow = absl::FunctionRef<absl::Status(std::string_view row)>;
using RowReplay = absl::FunctionRef<absl::Status(VisitRow visit)>;

struct Shape {
  // kAny is for values of several kinds, and for objects whose keys differ.
  enum class Kind { kNull, kBool, kInteger, kReal, kString, kList, kObject, kAny };

  // Widens the shape to hold `value`, which must be valid JSON.
  void Widen(std::string_view value, int depth = 0);

  Kind kind = Kind::kNull;
  bool has_negative = false;
  int integer_bits = 0;  // the most that the magnitude of an integer takes
  std::vector<std::string> keys;
  std::vector<Shape> children;  // one for each key, or that of a list's items
};

struct Column {
  std::string name;
  Shape shape;
  bool has_null = false;  // is null in, or missing from, some row
};

// In the order in which they first appear, except that those in `last` come last.
absl::StatusOr<std::vector<Column>> SurveyColumns(RowReplay rows,
                                                  std::span<const std::string> last);

}  // namespace chorus
