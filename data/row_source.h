// The rows of one file, in whatever format, as text that is not parsed yet.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tasks/row.h"

namespace chorus {

// The limit on a row's size as JSON.
inline constexpr size_t kMaxRowBytes = size_t{64} << 20;
inline constexpr size_t kMaxColumns = 65'536;

inline absl::Status RowTooLong() {
  return absl::InvalidArgumentError(
      absl::StrCat("the row is longer than the limit of ", kMaxRowBytes >> 20, " MiB"));
}

inline absl::Status NotText(const std::string& encoding) {
  return absl::InvalidArgumentError(
      absl::StrCat("not ", encoding.empty() ? "UTF-8" : encoding,
                   " text; name the file's encoding with --encoding, such as cp1252"));
}

// For each CSV column with formula-like cells, whether those had a guard (see formula_guard.h).
enum class Formulas { kBare, kGuarded };
using FormulaColumns = std::map<std::string, Formulas>;

struct SourceRow {
  int64_t number = 0;  // from 1
  RowKind kind = RowKind::kJson;
  std::string text;  // may be empty if there is an error
  absl::Status error;
  bool first_among_json = false;
  std::vector<std::string> json_columns;  // columns of Arrow's JSON type, which hold raw JSON
};

class RowSource {
 public:
  virtual ~RowSource() = default;

  // None at the end, or if a pipe has no row within `wait`. After an error, no more can be read.
  virtual absl::StatusOr<std::optional<SourceRow>> Next(std::chrono::milliseconds wait) = 0;
  virtual bool done() const = 0;

  virtual std::optional<double> FractionRead() const = 0;
  // What a row's number counts.
  virtual std::string_view unit() const { return "line"; }
  // The serialized Arrow schema, or empty for an untyped format. It includes the dictionary
  // categories seen so far.
  virtual std::string schema() const { return ""; }
  // Null unless it is CSV.
  virtual const FormulaColumns* formula_columns() const { return nullptr; }
};

}  // namespace chorus
