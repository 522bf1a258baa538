#include "data/output/columns.h"

#include "data/tables/schema_shape.h"
#include "tasks/column_names.h"
#include "util/status.h"

namespace chorus {

std::vector<std::string> OutputColumns(const OutputOptions& options, const TaskOptions& tasks) {
  const ResponseOptions& response = tasks.response;
  std::vector<std::string> columns = {options.column};
  for (const auto& [suffix, is_there] : {std::pair{kReasoningSuffix, response.split_reasoning},
                                         {kParsedSuffix, response.parse_json == true},
                                         {kToolCallsSuffix, response.parse_tool_calls == true},
                                         {kMessagesSuffix, response.messages},
                                         {kToolsSuffix, tasks.returns_tools()},
                                         {kMetaSuffix, true}}) {
    if (is_there) columns.push_back(absl::StrCat(options.column, suffix));
  }
  return columns;
}

Json DeclaredColumns(const OutputOptions& options, const TaskOptions& tasks) {
  const auto named = [&](std::string_view suffix) { return absl::StrCat(options.column, suffix); };
  Json declared = Json::object();
  if (tasks.response.parse_json == true) {
    const Constraint* constraint = tasks.sampling.constraint.get();
    declared[named(kParsedSuffix)] = constraint != nullptr && constraint->is_json()
                                         ? ParseJson(constraint->text).value_or(Json::object())
                                         : Json::object();
  }
  if (tasks.response.parse_tool_calls == true) {
    declared[named(kToolCallsSuffix)] = *ParseJson(R"({"type": "array", "items": {"type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "string"}}}})");
  }
  if (tasks.response.messages) declared[named(kMessagesSuffix)] = SchemaOfChats();
  // As JSON, since a struct would pad each tool's parameters with those of the others.
  if (tasks.returns_tools()) declared[named(kToolsSuffix)] = {{"type", "array"}};
  return declared;
}

absl::Status CheckColumnClash(const Row& row, std::span<const std::string> own_columns) {
  for (const std::string& column : own_columns) {
    if (row.columns.contains(column)) {
      return Invalid("the input already has a column ", column,
                     "; choose another name with --output-column");
    }
  }
  return absl::OkStatus();
}

}  // namespace chorus
