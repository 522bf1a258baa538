#include "data/tables/arrow/table_metadata.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "util/json.h"

namespace chorus::tables {
namespace {

constexpr char kPandasKey[] = "pandas";
constexpr char kDatasetsKey[] = "huggingface";

// Null if there is none.
Json ReadMetadata(const arrow::Schema& schema, const char* key, const char* pointer = "") {
  if (schema.metadata() == nullptr) return nullptr;
  const Json whole = ParseJson(schema.metadata()->Get(key).ValueOr("")).value_or(Json());
  const Json::json_pointer place(pointer);
  return whole.contains(place) ? whole[place] : Json();
}

arrow::Status CheckClassesAgree(std::span<const std::shared_ptr<arrow::Schema>> shards) {
  std::map<std::string, Json> classes;
  for (const auto& shard : shards) {
    const Json features = ReadMetadata(*shard, kDatasetsKey, "/info/features");
    for (const auto& [name, feature] : features.items()) {
      if (!absl::StrContains(DumpJson(feature), "\"ClassLabel\"")) continue;
      if (nlohmann::json(classes.try_emplace(name, feature).first->second) !=
          nlohmann::json(feature))
        return arrow::Status::Invalid("the column ", name,
                                      " has other class labels in one file than in another");
    }
  }
  return arrow::Status::OK();
}

// The feature of `datasets` for a declared column's shape.
Json FeatureOf(const Shape& shape) {
  const auto value = [](const char* dtype) { return Json{{"dtype", dtype}, {"_type", "Value"}}; };
  switch (shape.kind) {
    case Shape::Kind::kNull:
      return value("null");
    case Shape::Kind::kBool:
      return value("bool");
    case Shape::Kind::kInteger:
      return value("int64");
    case Shape::Kind::kReal:
      return value("float64");
    case Shape::Kind::kString:
      return value("string");
    case Shape::Kind::kList:
      return {{"feature", FeatureOf(shape.children[0])}, {"_type", "List"}};
    case Shape::Kind::kObject: {
      Json fields;
      for (size_t i = 0; i < shape.keys.size(); ++i)
        fields[shape.keys[i]] = FeatureOf(shape.children[i]);
      return fields;
    }
    case Shape::Kind::kAny:
      break;
  }
  return {{"decode", !shape.has_huge_number}, {"_type", "Json"}};
}

bool HasHugeNumberInJson(const Shape& shape) {
  return shape.kind == Shape::Kind::kAny ? shape.has_huge_number
                                         : std::ranges::any_of(shape.children, HasHugeNumberInJson);
}

}  // namespace

std::optional<RangeIndex> RangeIndex::Find(const arrow::Schema& schema, int64_t rows) {
  const Json index = ReadMetadata(schema, kPandasKey, "/index_columns/0");
  if (!index.is_object() || !index.value("name", Json()).is_string() ||
      !ReadMetadata(schema, kPandasKey, "/columns").is_array()) {
    return std::nullopt;
  }
  for (const char* key : {"start", "stop", "step"}) {
    if (!index.value(key, Json()).is_number_integer()) return std::nullopt;
  }
  RangeIndex range{index["name"], index["start"], index["step"]};
  const __int128 span = __int128{index["stop"].get<int64_t>()} - range.start;
  if (range.step == 0 || (span + range.step - (range.step > 0 ? 1 : -1)) / range.step != rows ||
      !schema.GetAllFieldIndices(range.name).empty()) {
    return std::nullopt;
  }
  return range;
}

std::shared_ptr<arrow::Schema> RangeIndex::AddTo(const arrow::Schema& schema) const {
  Json pandas = ReadMetadata(schema, kPandasKey);
  pandas["index_columns"][0] = name;
  pandas["columns"].push_back({{"name", name},
                               {"field_name", name},
                               {"pandas_type", "int64"},
                               {"numpy_type", "int64"},
                               {"metadata", nullptr}});
  arrow::FieldVector fields = schema.fields();
  fields.push_back(arrow::field(name, arrow::int64()));
  return arrow::schema(
      fields, schema.metadata()->Merge(arrow::KeyValueMetadata({kPandasKey}, {DumpJson(pandas)})));
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> RangeIndex::AddTo(
    const arrow::RecordBatch& batch, int64_t first_row) const {
  arrow::Int64Builder values(arrow::system_memory_pool());
  for (__int128 row = first_row; row < first_row + batch.num_rows(); ++row)
    ARROW_RETURN_NOT_OK(values.Append(static_cast<int64_t>(start + row * step)));
  ARROW_ASSIGN_OR_RAISE(const auto column, values.Finish());
  return batch.AddColumn(batch.num_columns(), name, column);
}

arrow::Result<std::shared_ptr<arrow::KeyValueMetadata>> MergeMetadata(
    std::span<const std::shared_ptr<arrow::Schema>> shards, const arrow::FieldVector& fields) {
  ARROW_RETURN_NOT_OK(CheckClassesAgree(shards));
  if (shards.empty() || shards[0]->metadata() == nullptr) return nullptr;
  std::shared_ptr<arrow::KeyValueMetadata> metadata = shards[0]->metadata()->Copy();
  Json pandas = ReadMetadata(*shards[0], kPandasKey);
  if (!pandas.is_object() || !pandas["columns"].is_array()) return metadata;
  // Drop retyped columns' entries, or pandas would cast floats to the first shard's integer type.
  std::set<std::string> retyped;
  for (const auto& field : fields) {
    const auto first = shards[0]->GetFieldByName(field->name());
    if (first != nullptr && first->type()->id() != field->type()->id())
      retyped.insert(field->name());
  }
  const auto has_other_type = [&](const Json& column) {
    const Json* name = FindMember(column, "field_name");
    return name != nullptr && name->is_string() && retyped.contains(name->get<std::string>());
  };
  if (std::erase_if(pandas["columns"].get_ref<Json::array_t&>(), has_other_type) > 0)
    ARROW_RETURN_NOT_OK(metadata->Set(kPandasKey, DumpJson(pandas)));
  return metadata;
}

arrow::Status LeaveHugeNumbersAsText(std::span<const Column> columns,
                                     std::shared_ptr<arrow::KeyValueMetadata>& metadata) {
  for (const Column& column : columns) {
    if (!HasHugeNumberInJson(column.shape)) continue;
    if (metadata == nullptr) metadata = std::make_shared<arrow::KeyValueMetadata>();
    Json whole = ParseJson(metadata->Get(kDatasetsKey).ValueOr("")).value_or(Json());
    const Json::json_pointer features("/info/features");
    if (!whole.contains(features) || !whole[features].is_object()) whole = Json::object();
    whole[features][column.name] = FeatureOf(column.shape);
    ARROW_RETURN_NOT_OK(metadata->Set(kDatasetsKey, DumpJson(whole)));
  }
  return arrow::Status::OK();
}

}  // namespace chorus::tables
