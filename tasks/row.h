// A row of named columns, as a task reads it, whatever file or request it came from.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "util/json.h"

namespace chorus {

// Limits the JSON values in a row, since a parsed value takes many times the memory of its text.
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
  // Whether the row is from a table, all of whose rows have the same columns.
  bool tabular() const { return kind == RowKind::kCells || kind == RowKind::kTable; }
  // The column of that name, or else of that name in another spelling. Null if there is none.
  const Json* FindColumn(std::string_view name) const;
  // Arrow pads each object in a column with the keys of all the others, as nulls. Returns a copy of
  // `value`, which must be one of `columns`, without those nulls.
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

// Parses a string that holds a JSON list or object, as tables may. Other values are unchanged.
Json Unpacked(const Json& value);

}  // namespace chorus
