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

// From this depth on a value stays JSON. Readers of Arrow refuse types that nest much deeper.
inline constexpr int kMaxShapeDepth = 24;

struct Shape {
  // kAny is for values of several kinds, and for objects whose keys differ.
  enum class Kind { kNull, kBool, kInteger, kReal, kString, kList, kObject, kAny };

  // `value` must be valid JSON.
  static Kind KindOf(std::string_view value);
  // Widens the shape to hold `value`, which must be valid JSON.
  void Widen(std::string_view value, int depth = 0);

  Kind kind = Kind::kNull;
  bool has_negative = false;
  int integer_bits = 0;  // the most that the magnitude of an integer takes
  std::vector<std::string> keys;
  std::vector<Shape> children;  // one for each key, or that of a list's items

  // These two are only for declared columns.
  bool all_or_nothing = false;   // see kAllOrNothingKeyword
  bool has_huge_number = false;  // at any depth; see HasHugeNumber
};

struct Column {
  std::string name;
  Shape shape;
  bool has_null = false;     // is null in, or missing from, some row
  bool is_declared = false;  // has its shape from a schema
};

// In the order in which they first appear, except that those in `last` come last.
absl::StatusOr<std::vector<Column>> SurveyColumns(RowReplay rows,
                                                  std::span<const std::string> last);

}  // namespace chorus
