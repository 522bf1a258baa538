#include "data/tables/arrow/output_schema.h"

#include <arrow/extension/json.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/type.h>

#include <algorithm>

#include "data/tables/arrow/arrow_tables.h"
#include "data/tables/arrow/table_metadata.h"

namespace chorus::tables {
namespace {

using Schemas = std::vector<std::shared_ptr<arrow::Schema>>;

std::shared_ptr<arrow::DataType> TypeOfShape(const Shape& shape) {
  switch (shape.kind) {
    case Shape::Kind::kNull:
      return arrow::null();
    case Shape::Kind::kBool:
      return arrow::boolean();
    case Shape::Kind::kInteger:
      if (shape.integer_bits < 64) return arrow::int64();
      if (shape.integer_bits == 64 && !shape.has_negative) return arrow::uint64();
      return arrow::decimal128(arrow::Decimal128Type::kMaxPrecision, 0);
    case Shape::Kind::kReal:
      return arrow::float64();
    case Shape::Kind::kString:
      return arrow::utf8();
    case Shape::Kind::kList:
      return arrow::list(TypeOfShape(shape.children[0]));
    case Shape::Kind::kObject: {
      arrow::FieldVector fields;
      for (size_t i = 0; i < shape.keys.size(); ++i)
        fields.push_back(arrow::field(shape.keys[i], TypeOfShape(shape.children[i])));
      return arrow::struct_(fields);
    }
    case Shape::Kind::kAny:
      break;
  }
  return arrow::extension::json();
}

// Whether JSON alone loses the meaning: a duration has no unit, and bytes look like text.
bool NeedsItsType(const arrow::DataType& type) {
  const bool is_bytes = arrow::is_base_binary_like(type.id()) && !arrow::is_string(type.id());
  return is_bytes || type.id() == arrow::Type::DURATION ||
         std::ranges::any_of(type.fields(),
                             [](const auto& field) { return NeedsItsType(*field->type()); });
}

// Merges the shards' fields of that name. Null if none has it, or if their types are incompatible.
arrow::Result<std::shared_ptr<arrow::Field>> FindField(const Schemas& schemas,
                                                       const std::string& name,
                                                       Categories& categories) {
  auto widening = arrow::Field::MergeOptions::Defaults();
  widening.promote_numeric_width = true;
  widening.promote_list = true;
  widening.promote_dictionary = true;
  std::shared_ptr<arrow::Field> merged;
  for (const auto& schema : schemas) {
    const std::shared_ptr<arrow::Field> field = schema->GetFieldByName(name);
    if (field == nullptr) continue;
    if (field->type()->id() != arrow::Type::NA) categories.Add(*field);
    if (merged == nullptr) {
      merged = Categories::Unlabel(*field);
      continue;
    }
    const bool exact = NeedsItsType(*merged->type()) || NeedsItsType(*field->type());
    widening.promote_temporal_unit = !exact;
    const auto both = merged->MergeWith(field, widening);
    if (both.ok()) {
      merged = *both;
    } else if (exact) {
      return arrow::Status::Invalid("the column ", name, " is ", merged->type()->ToString(),
                                    " in one file and ", field->type()->ToString(), " in another");
    } else {
      return nullptr;
    }
  }
  return merged;
}

}  // namespace

std::string SchemaBytes(const arrow::Schema& schema) {
  // On failure, returns the empty string that stands for a file without a schema.
  const auto bytes = arrow::ipc::SerializeSchema(schema);
  return bytes.ok() ? (*bytes)->ToString() : "";
}

arrow::Result<std::shared_ptr<arrow::Schema>> ParseSchema(const std::string& bytes) {
  arrow::io::BufferReader reader(arrow::Buffer::FromString(bytes));
  arrow::ipc::DictionaryMemo unused;
  return arrow::ipc::ReadSchema(&reader, &unused);
}

arrow::Result<OutputSchema> ChooseSchema(std::span<const Column> columns,
                                         std::span<const std::string> schemas,
                                         std::span<const std::string> untyped) {
  Schemas parsed;
  // Use the input's schemas only if every file has one: an untyped file may hold anything.
  if (std::ranges::none_of(schemas, &std::string::empty)) {
    for (const std::string& bytes : schemas) {
      ARROW_ASSIGN_OR_RAISE(parsed.emplace_back(), ParseSchema(bytes));
    }
  }
  OutputSchema output;
  arrow::FieldVector fields;
  for (const Column& column : columns) {
    std::shared_ptr<arrow::Field> field;
    Categories categories;
    if (!column.is_declared && std::ranges::count(untyped, column.name) == 0) {
      ARROW_ASSIGN_OR_RAISE(field, FindField(parsed, column.name, categories));
    }
    if (field == nullptr) field = arrow::field(column.name, TypeOfShape(column.shape));
    if (field->type()->id() == arrow::Type::DICTIONARY) {
      field = field->WithType(
          categories.Widen(static_cast<const arrow::DictionaryType&>(*field->type())));
      output.categories[static_cast<int>(fields.size())] = std::move(categories);
    }
    fields.push_back(field->WithNullable(field->nullable() || column.has_null));
  }
  ARROW_ASSIGN_OR_RAISE(auto metadata, MergeMetadata(parsed, fields));
  ARROW_RETURN_NOT_OK(LeaveHugeNumbersAsText(columns, metadata));
  output.schema = arrow::schema(fields, metadata);
  return output;
}

std::string ArrowTables::AddPartitions(const std::string& schema,
                                       std::span<const PartitionValue> values) const {
  const std::shared_ptr<arrow::Schema> own = ParseSchema(schema).ValueOr(nullptr);
  if (own == nullptr) return "";
  arrow::FieldVector fields = own->fields();
  for (const PartitionValue& value : values) {
    if (own->GetFieldByName(value.name) != nullptr) continue;
    Categories categories;
    categories.Add(value.json);
    const auto type =
        arrow::dictionary(arrow::int32(), value.is_integer ? arrow::int32() : arrow::utf8());
    fields.push_back(categories.Label(arrow::Field(value.name, type)));
  }
  return SchemaBytes(arrow::Schema(fields, own->metadata()));
}

}  // namespace chorus::tables
