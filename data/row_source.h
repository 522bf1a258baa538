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

// Of a row as JSON.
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

// The columns of a CSV file that have cells which a spreadsheet would run.
enum class Formulas { kBare, kGuarded };
using FormulaColumns = std::map<std::string, Formulas>;

struct SourceRow {
  int64_t number = 0;  // from 1
  RowKind kind = RowKind::kJson;
  std::string text;  // may be empty if there is an error
  absl::Status error;
  bool first_among_json = false;
  std::vector<std::string> json_columns;  // of a table; their type holds JSON as it was written
};

class RowSource {
 public:
  virtual ~RowSource() = default;

  // None at the end, or if a pipe has no row within `wait`. An error spoils the rest of the file.
  virtual absl::StatusOr<std::optional<SourceRow>> Next(std::chrono::milliseconds wait) = 0;
  virtual bool done() const = 0;

  virtual std::optional<double> FractionRead() const = 0;
  // What a row's number counts.
  virtual std::string_view unit() const { return "line"; }
  // The columns' types as Arrow serialises them, if the format has types. It has the categories
  // that have come so far.
  virtual std::string schema() const { return ""; }
  // Null unless it is CSV.
  virtual const FormulaColumns* formula_columns() const { return nullptr; }
};

}  // namespace chorus
