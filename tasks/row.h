// A row of named columns, as a task reads it, whatever file or request it came from.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus {

// A parsed value takes many times the bytes of its text.
inline constexpr int64_t kMaxRowValues = int64_t{1} << 22;

enum class RowKind {
  kPlain,  // a bare prompt
  kJson,
  kCells,  // an object that has text for each column of a header
  kTable,  // an object that has a value for each column of a schema
};

struct Row {
  // It was a bare prompt, which is now the column "prompt".
  bool plain() const { return kind == RowKind::kPlain; }
  // Then all rows of its file have the same columns.
  bool tabular() const { return kind == RowKind::kCells || kind == RowKind::kTable; }
  // The column of that name, or else of that name in another spelling. Null if there is none.
  const Json* FindColumn(std::string_view name) const;
  // Arrow gives each object in a column the keys of all the others, as nulls. This takes them out
  // of a copy of `value`, which is a column.
  Json Unpadded(const Json& value) const;
  // "its columns are a, b".
  std::string ListColumns() const;

  int64_t index = 0;   // in the input, from 0
  std::string origin;  // "FILE line N", for messages
  RowKind kind = RowKind::kJson;
  // The columns that chorus knows have their usual names and types here.
  Json columns = Json::object();
  bool is_request = false;        // of OpenAI's Batch API: {custom_id, method, url, body}
  bool first_among_json = false;  // the first bare prompt in a file of JSON rows
  // Columns that a table stored as JSON text, and so did not pad with nulls.
  std::vector<std::string> json_columns;
  absl::Status error;  // why it could not be read
};

// The first rows of an input, against which a job's flags are checked.
using RowPreview = std::vector<std::reference_wrapper<const Row>>;

// For a row or a part of one.
inline absl::StatusOr<Json> ParseRowJson(std::string_view text) {
  return ParseJson(text, kMaxRowValues, LongIntegers::kKept);
}

// A list or an object, which a table may hold as JSON in a string. Any other value stays as it is.
Json Unpacked(const Json& value);

}  // namespace chorus
