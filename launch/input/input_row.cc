#include "launch/input/input_row.h"

#include "launch/input/column_names.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

// A header has whatever case people like, and no way to say null.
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

const Json* InputRow::FindColumn(std::string_view name) const {
  if (const auto exact = columns.find(name); exact != columns.end()) return &*exact;
  const std::string loose = LooseName(name);
  for (const auto& [key, value] : columns.get_ref<const Json::object_t&>()) {
    if (LooseName(key) == loose) return &value;
  }
  return nullptr;
}

Json InputRow::Unpadded(const Json& value) const {
  Json copy = value;
  const auto is_value = [&](const std::string& name) { return FindColumn(name) == &value; };
  if (kind == RowKind::kTable && std::ranges::none_of(json_columns, is_value))
    EraseNullMembers(copy);
  return copy;
}

std::string InputRow::ListColumns() const {
  std::string list;
  for (const auto& [name, value] : columns.items())
    absl::StrAppend(&list, list.empty() ? "" : ", ", name);
  return list.empty() ? "it has no columns" : "its columns are " + Abbreviate(list, 1000);
}

Json Unpacked(const Json& value) {
  if (!value.is_string()) return value;
  absl::StatusOr<Json> parsed = ParseRowJson(value.get_ref<const std::string&>());
  return parsed.ok() && parsed->is_structured() ? *std::move(parsed) : Json(value);
}

}  // namespace chorus
