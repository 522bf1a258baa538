#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/util/float16.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/escaping.h"
#include "data/row_source.h"
#include "data/tables/arrow/json_values.h"
#include "data/tables/arrow/times.h"
#include "util/json.h"
#include "util/json_text.h"

namespace chorus::tables {
namespace {

using arrow::Type;

template <typename T>
T ValueAt(const arrow::Array& array, int64_t index) {
  return array.data()->GetValues<T>(1)[index];
}

int64_t SignedAt(const arrow::Array& array, int64_t index) {
  switch (array.type()->byte_width()) {
    case 1:
      return ValueAt<int8_t>(array, index);
    case 2:
      return ValueAt<int16_t>(array, index);
    case 4:
      return ValueAt<int32_t>(array, index);
    default:
      return ValueAt<int64_t>(array, index);
  }
}

// NaN and Infinity are written as Python does.
void AppendReal(double value, std::string& json) {
  if (!std::isfinite(value)) {
    json += std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
    return;
  }
  std::array<char, 32> buffer{};
  const std::string_view digits(
      buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
  absl::StrAppend(&json, digits, digits.find_first_of(".e") == std::string_view::npos ? ".0" : "");
}

// Truncated to kMaxRowBytes, which is enough for the caller to find the row too long.
std::string_view BytesAt(const arrow::Array& array, int64_t index) {
  const Type::type id = array.type_id();
  const std::string_view bytes =
      arrow::is_binary_like(id) ? static_cast<const arrow::BinaryArray&>(array).GetView(index)
      : arrow::is_large_binary_like(id)
          ? static_cast<const arrow::LargeBinaryArray&>(array).GetView(index)
      : arrow::is_binary_view_like(id)
          ? static_cast<const arrow::BinaryViewArray&>(array).GetView(index)
          : static_cast<const arrow::FixedSizeBinaryArray&>(array).GetView(index);
  return bytes.substr(0, kMaxRowBytes);
}

template <typename List>
void AppendList(const arrow::Array& array, int64_t index, std::string& json) {
  const auto& list = static_cast<const List&>(array);
  json += '[';
  for (int64_t i = 0; i < list.value_length(index) && json.size() <= kMaxRowBytes; ++i) {
    if (i > 0) json += ',';
    AppendJson(*list.values(), list.value_offset(index) + i, json);
  }
  json += ']';
}

void AppendStruct(const arrow::StructArray& array, int64_t index, std::string& json) {
  json += '{';
  for (int i = 0; i < array.num_fields() && json.size() <= kMaxRowBytes; ++i) {
    if (i > 0) json += ',';
    AppendQuotedJson(array.type()->field(i)->name(), json);
    json += ':';
    AppendJson(*array.field(i), index, json);
  }
  json += '}';
}

void AppendExtension(const arrow::ExtensionArray& array, int64_t index, std::string& json) {
  if (IsJsonType(*array.type())) {
    const std::string_view text = absl::StripAsciiWhitespace(BytesAt(*array.storage(), index));
    if (ParseJson(text).ok()) {
      json += JsonOnOneLine(text);
      return;
    }
  }
  AppendJson(*array.storage(), index, json);
}

template <typename Decimals>
void AppendDecimal(const arrow::Array& array, int64_t index, std::string& json) {
  AppendQuotedJson(static_cast<const Decimals&>(array).FormatValue(index), json);
}

}  // namespace

bool IsJsonType(const arrow::DataType& type) {
  return type.id() == Type::EXTENSION &&
         static_cast<const arrow::ExtensionType&>(type).extension_name() == "arrow.json";
}

bool CanConvert(const arrow::DataType& type) {
  const Type::type id = type.id();
  if (id == Type::DICTIONARY)
    return CanConvert(*static_cast<const arrow::DictionaryType&>(type).value_type());
  if (id == Type::EXTENSION)
    return CanConvert(*static_cast<const arrow::ExtensionType&>(type).storage_type());
  return !arrow::is_union(id) && !arrow::is_interval(id) && !arrow::is_list_view(id) &&
         id != Type::RUN_END_ENCODED && std::ranges::all_of(type.fields(), [](const auto& field) {
           return CanConvert(*field->type());
         });
}

void AppendJson(const arrow::Array& array, int64_t index, std::string& json) {
  if (array.IsNull(index)) return absl::StrAppend(&json, "null");
  switch (array.type_id()) {
    case Type::BOOL:
      return absl::StrAppend(
          &json, static_cast<const arrow::BooleanArray&>(array).Value(index) ? "true" : "false");
    case Type::UINT8:
    case Type::UINT16:
    case Type::UINT32:
    case Type::UINT64:
      return absl::StrAppend(&json, static_cast<uint64_t>(SignedAt(array, index)) &
                                        UINT64_MAX >> (64 - array.type()->bit_width()));
    case Type::INT8:
    case Type::INT16:
    case Type::INT32:
    case Type::INT64:
    case Type::DURATION:
      return absl::StrAppend(&json, SignedAt(array, index));
    case Type::HALF_FLOAT:
      return AppendReal(arrow::util::Float16::FromBits(ValueAt<uint16_t>(array, index)).ToDouble(),
                        json);
    case Type::FLOAT:
      return AppendReal(ValueAt<float>(array, index), json);
    case Type::DOUBLE:
      return AppendReal(ValueAt<double>(array, index), json);
    case Type::STRING:
    case Type::LARGE_STRING:
    case Type::STRING_VIEW:
      return AppendQuotedJson(BytesAt(array, index), json);
    case Type::BINARY:
    case Type::LARGE_BINARY:
    case Type::BINARY_VIEW:
    case Type::FIXED_SIZE_BINARY:
      return absl::StrAppend(&json, "\"", absl::Base64Escape(BytesAt(array, index)), "\"");
    case Type::DATE32:
    case Type::DATE64:
    case Type::TIME32:
    case Type::TIME64:
    case Type::TIMESTAMP: {
      const int64_t value = SignedAt(array, index);
      const std::optional<std::string> text = FormatTime(value, *array.type());
      return text ? AppendQuotedJson(*text, json) : absl::StrAppend(&json, value);
    }
    case Type::DECIMAL32:
      return AppendDecimal<arrow::Decimal32Array>(array, index, json);
    case Type::DECIMAL64:
      return AppendDecimal<arrow::Decimal64Array>(array, index, json);
    case Type::DECIMAL128:
      return AppendDecimal<arrow::Decimal128Array>(array, index, json);
    case Type::DECIMAL256:
      return AppendDecimal<arrow::Decimal256Array>(array, index, json);
    case Type::LIST:
    case Type::MAP:
      return AppendList<arrow::ListArray>(array, index, json);
    case Type::LARGE_LIST:
      return AppendList<arrow::LargeListArray>(array, index, json);
    case Type::FIXED_SIZE_LIST:
      return AppendList<arrow::FixedSizeListArray>(array, index, json);
    case Type::STRUCT:
      return AppendStruct(static_cast<const arrow::StructArray&>(array), index, json);
    case Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      return AppendJson(*coded.dictionary(), coded.GetValueIndex(index), json);
    }
    case Type::EXTENSION:
      return AppendExtension(static_cast<const arrow::ExtensionArray&>(array), index, json);
    default:
      return absl::StrAppend(&json, "null");
  }
}

}  // namespace chorus::tables
