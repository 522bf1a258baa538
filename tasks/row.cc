#include "tasks/row.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "tasks/column_names.h"
#include "util/utf8.h"

namespace chorus {

const Json* Row::FindColumn(std::string_view name) const {
  if (const auto exact = columns.find(name); exact != columns.end()) return &*exact;
  const std::string loose = LooseName(name);
  for (const auto& [key, value] : columns.get_ref<const Json::object_t&>()) {
    if (LooseName(key) == loose) return &value;
  }
  return nullptr;
}

Json Row::Unpadded(const Json& value) const {
  Json copy = value;
  const auto is_value = [&](const std::string& name) { return FindColumn(name) == &value; };
  if (kind == RowKind::kTable && std::ranges::none_of(json_columns, is_value))
    EraseNullMembers(copy);
  return copy;
}

std::string Row::ListColumns() const {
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
