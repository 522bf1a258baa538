#include "data/input/input_row.h"

#include "tasks/column_names.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// Normalises a CSV cell: the column gets the standard spelling `name`, and a blank becomes null.
void SettleCell(const InputRow& row, std::string_view name, Json& columns) {
  const Json* cell = row.FindColumn(name);
  if (cell == nullptr || cell->is_null()) return;
  Json value =
      cell->is_string() && StripSpace(cell->get_ref<const std::string&>()).empty() ? Json() : *cell;
  for (const auto& [key, other] : columns.items()) {
    if (&other != cell || key == name) continue;
    columns.erase(std::string(key));
    break;
  }
  columns[name] = std::move(value);
}

}  // namespace

absl::Status InputRow::Parse() {
  ASSIGN_OR_RETURN(Json parsed, ParseRowJson(text));
  if (!parsed.is_object()) return Invalid("expected an object or a string");
  columns = std::move(parsed);
  if (kind == RowKind::kCells) {
    for (const std::string_view name : kPromptColumns) SettleCell(*this, name, columns);
    for (const std::string_view name : kStructuredColumns) SettleCell(*this, name, columns);
  }
  for (const std::string_view name : kStructuredColumns) {
    const auto column = columns.find(name);
    if (column == columns.end() || !column->is_string()) continue;
    absl::StatusOr<Json> value = ParseRowJson(column->get_ref<const std::string&>());
    if (!value.ok() || !(value->is_structured() || value->is_null())) continue;
    *column = *std::move(value);
    if (std::ranges::count(json_columns, name) == 0) json_columns.emplace_back(name);
  }
  return absl::OkStatus();
}

}  // namespace chorus
