#include "data/output/csv_writer.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "data/formula_guard.h"
#include "util/file.h"
#include "util/json_text.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

void AppendRecord(std::span<const std::string> cells, char separator, std::string& out) {
  for (const std::string& cell : cells) {
    if (&cell != cells.data()) out += separator;
    // Quote for any common separator, as a spreadsheet in another locale may split at it.
    if (cell.find_first_of("\"\r\n,;\t") == std::string::npos &&
        !cell.starts_with("\xEF\xBB\xBF")) {
      out += cell;
    } else {
      absl::StrAppend(&out, "\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
    }
  }
  out += "\r\n";
}

}  // namespace

absl::StatusOr<int64_t> WriteCsv(TextSink& file, char separator, std::span<const Column> columns,
                                 const std::set<std::string>& as_given, RowReplay rows) {
  int64_t guarded = 0;
  const auto guard = [&](std::string text, bool may_be_formula) {
    if (!LooksGuarded(text) && (may_be_formula || !LooksLikeFormula(text))) return text;
    ++guarded;
    return kFormulaGuard + text;
  };
  absl::flat_hash_map<std::string_view, size_t> places;
  std::vector<std::string> cells;
  for (const Column& column : columns) {
    places[column.name] = cells.size();
    cells.push_back(guard(column.name, /*may_be_formula=*/false));
  }
  const auto write = [&] {
    std::string record;
    AppendRecord(cells, separator, record);
    return file.Write(record);
  };
  RETURN_IF_ERROR(write());
  RETURN_IF_ERROR(rows([&](std::string_view row) {
    for (std::string& cell : cells) cell.clear();
    for (const auto& [key, value, text] : SplitJsonObject(row)) {
      if (value == "null") continue;
      const size_t at = places.at(key);
      cells[at] = value.starts_with('"') && !columns[at].is_declared
                      ? guard(UnquoteJson(value), as_given.contains(key))
                      : std::string(value);
    }
    return write();
  }));
  return guarded;
}

}  // namespace chorus
