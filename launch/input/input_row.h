// One row of the input, whatever format it came from.
#pragma once

#include <cstdint>
#include <string>

#include "launch/input/row_source.h"
#include "util/json.h"

namespace chorus {

// The first rows of an input, whatever file and encoding they are in.
struct InputMark {
  bool operator==(const InputMark&) const = default;

  int64_t rows = 0;
  uint64_t digest = 0;
};

struct InputRow {
  InputMark mark() const { return {index + 1, digest}; }
  // It was a bare prompt, which is now the column "prompt".
  bool plain() const { return kind == RowKind::kPlain; }
  // Then all rows of its file have the same columns.
  bool tabular() const { return kind == RowKind::kCells || kind == RowKind::kTable; }

  // Fills `columns` from `text`.
  absl::Status Parse();
  // The column of that name, or else of that name in another spelling. Null if there is none.
  const Json* FindColumn(std::string_view name) const;
  // Arrow gives each object in a column the keys of all the others, as nulls. This takes them out
  // of a copy of `value`, which is a column.
  Json Unpadded(const Json& value) const;
  // "its columns are a, b".
  std::string ListColumns() const;

  int64_t index = 0;
  std::string place;  // "FILE line N", for messages
  RowKind kind = RowKind::kJson;
  // The object as it was written, so that its columns reach the output unchanged.
  std::string text = "{}";
  // As chorus reads them: the columns that it knows have their usual names and types.
  Json columns = Json::object();
  bool first_among_json = false;          // the first bare prompt in a file of JSON rows
  std::vector<std::string> json_columns;  // as in SourceRow
  absl::Status error;
  uint64_t digest = 0;  // of this row and all before it
};

// For a row or a part of one.
inline absl::StatusOr<Json> ParseRowJson(std::string_view text) {
  return ParseJson(text, kMaxRowValues, LongIntegers::kKept);
}

// A list or an object, which a table may hold as JSON in a string. Any other value stays as it is.
Json Unpacked(const Json& value);

}  // namespace chorus
