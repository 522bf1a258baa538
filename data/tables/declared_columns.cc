#include "data/tables/declared_columns.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "data/tables/pandas_numbers.h"
#include "data/tables/schema_shape.h"
#include "util/json_text.h"

namespace chorus {
namespace {

// JSON Schema also takes 2.0 and 1e3 for integers.
std::optional<int64_t> AsInt64(std::string_view number) {
  if (int64_t integer = 0; absl::SimpleAtoi(number, &integer)) return integer;
  double real = 0;
  if (!absl::SimpleAtod(number, &real) || real != std::trunc(real) || std::abs(real) >= 0x1p53)
    return std::nullopt;
  return static_cast<int64_t>(real);
}

bool IsExactAsDouble(std::string_view integer) {
  double real = 0;
  return absl::SimpleAtod(integer, &real) &&
         (std::abs(real) < 0x1p53 || absl::StrFormat("%.0f", real) == integer);
}

// The value of each of the shape's keys. None if the object has another key.
std::optional<std::vector<std::string_view>> ValuesOfFields(std::string_view object,
                                                            const Shape& shape) {
  std::vector<std::string_view> values(shape.keys.size(), "null");
  auto key = shape.keys.begin();
  for (const JsonMember& member : SplitJsonObject(object)) {
    // Members nearly always come in the schema's order.
    key = std::find(key, shape.keys.end(), member.key);
    if (key == shape.keys.end()) key = std::ranges::find(shape.keys, member.key);
    if (key == shape.keys.end()) return std::nullopt;
    values[key - shape.keys.begin()] = member.value;
  }
  return values;
}

void MakeRoom(std::string_view value, Shape& shape);

// Makes room in the shape's children. False if the shape itself cannot hold the value.
bool MakeRoomWithin(std::string_view value, Shape& shape) {
  using enum Shape::Kind;
  const Shape::Kind found = Shape::KindOf(value);
  if (shape.kind == kInteger) return AsInt64(value).has_value();
  if (shape.kind == kReal && found == kInteger) return IsExactAsDouble(value);
  if (shape.kind != found) return false;
  if (found == kList) {
    for (const std::string_view item : SplitJsonArray(value)) MakeRoom(item, shape.children[0]);
  } else if (found == kObject) {
    const auto values = ValuesOfFields(value, shape);
    if (!values) return false;
    for (size_t i = 0; i < values->size(); ++i) {
      if (shape.all_or_nothing && Shape::KindOf((*values)[i]) != shape.children[i].kind)
        return false;
      MakeRoom((*values)[i], shape.children[i]);
    }
  }
  return true;
}

void MakeRoom(std::string_view value, Shape& shape) {
  if (value == "null") return;
  // Noted at every level, as a later row may turn any of them into JSON.
  shape.has_huge_number = shape.has_huge_number || HasHugeNumber(value);
  if (!MakeRoomWithin(value, shape))
    shape = {.kind = Shape::Kind::kAny, .has_huge_number = shape.has_huge_number};
}

// `shape` has room for `value`.
void AppendToStore(std::string_view value, const Shape& shape, std::string& out) {
  switch (value == "null" ? Shape::Kind::kNull : shape.kind) {
    case Shape::Kind::kInteger:
      return absl::StrAppend(&out, AsInt64(value).value());
    case Shape::Kind::kList: {
      const std::vector<std::string_view> items = SplitJsonArray(value);
      out += '[';
      for (size_t i = 0; i < items.size(); ++i) {
        if (i > 0) out += ',';
        AppendToStore(items[i], shape.children[0], out);
      }
      out += ']';
      return;
    }
    case Shape::Kind::kObject: {
      // Missing keys are written out, as the writer judges a row's memory by its length.
      const std::vector<std::string_view> values = ValuesOfFields(value, shape).value();
      for (size_t i = 0; i < values.size(); ++i) {
        out += i == 0 ? '{' : ',';
        AppendQuotedJson(shape.keys[i], out);
        out += ':';
        AppendToStore(values[i], shape.children[i], out);
      }
      out += '}';
      return;
    }
    case Shape::Kind::kAny:
      return AppendRespelled(value, out);
    default:
      out += value;
  }
}

}  // namespace

absl::Status DeclareColumns(const Json& declared, RowReplay rows, std::span<Column> columns) {
  absl::flat_hash_map<std::string_view, Shape*> shapes;
  for (Column& column : columns) {
    const Json* schema = FindMember(declared, column.name);
    if (schema == nullptr) continue;
    column.shape = ShapeOfSchema(*schema);
    column.is_declared = true;
    shapes[column.name] = &column.shape;
  }
  if (shapes.empty()) return absl::OkStatus();
  return rows([&](std::string_view row) {
    for (const JsonMember& member : SplitJsonObject(row)) {
      if (const auto shape = shapes.find(member.key); shape != shapes.end())
        MakeRoom(member.value, *shape->second);
    }
    return absl::OkStatus();
  });
}

absl::Status VisitRowsToStore(std::span<const Column> columns, RowReplay rows, VisitRow visit) {
  absl::flat_hash_map<std::string_view, const Shape*> shapes;
  for (const Column& column : columns) {
    if (column.is_declared) shapes[column.name] = &column.shape;
  }
  if (shapes.empty()) return rows(visit);
  std::string stored;
  return rows([&](std::string_view row) {
    stored.clear();
    auto copied = row.begin();
    for (const JsonMember& member : SplitJsonObject(row)) {
      const auto shape = shapes.find(member.key);
      if (shape == shapes.end()) continue;
      stored.append(copied, member.value.begin());
      AppendToStore(member.value, *shape->second, stored);
      copied = member.value.end();
    }
    return visit(stored.append(copied, row.end()));
  });
}

}  // namespace chorus
