#include <arrow/array.h>
#include <arrow/buffer_builder.h>
#include <arrow/builder.h>
#include <arrow/compute/api_vector.h>
#include <arrow/compute/cast.h>
#include <arrow/extension_type.h>
#include <arrow/util/decimal.h>
#include <arrow/util/float16.h>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "data/tables/arrow/json_values.h"
#include "data/tables/arrow/times.h"
#include "util/json_text.h"
#include "util/utf8.h"

namespace chorus::tables {
namespace {

using arrow::Type;
using ArrayResult = arrow::Result<std::shared_ptr<arrow::Array>>;
using TypePointer = std::shared_ptr<arrow::DataType>;
using Values = std::span<const std::string_view>;

constexpr std::string_view kNull = "null";

arrow::Status Mismatch(std::string_view value, const arrow::DataType& type) {
  return arrow::Status::Invalid(Abbreviate(value, 80), " is no ", type.ToString());
}

// The validity bitmap. Null if no value is null, which Arrow requires for a map's entries and keys.
arrow::Result<std::shared_ptr<arrow::Buffer>> ValidityOf(Values values) {
  if (std::ranges::count(values, kNull) == 0) return nullptr;
  arrow::TypedBufferBuilder<bool> bits;
  ARROW_RETURN_NOT_OK(bits.Reserve(std::ssize(values)));
  for (const std::string_view value : values) bits.UnsafeAppend(value != kNull);
  return bits.Finish();
}

// `parse` gives an optional T.
template <typename T, typename Parse>
ArrayResult BuildFixed(const TypePointer& type, Values values, Parse parse) {
  std::vector<T> numbers(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == kNull) continue;
    const auto number = parse(values[i]);
    if (!number) return Mismatch(values[i], *type);
    numbers[i] = static_cast<T>(*number);
  }
  ARROW_ASSIGN_OR_RAISE(auto validity, ValidityOf(values));
  return arrow::MakeArray(arrow::ArrayData::Make(
      type, std::ssize(values),
      {validity, arrow::Buffer::FromString({reinterpret_cast<const char*>(numbers.data()),
                                            numbers.size() * sizeof(T)})}));
}

// Also for types stored as integers, such as dates, times and durations.
ArrayResult BuildIntegers(const TypePointer& type, Values values) {
  const auto parse = [&](std::string_view value) -> std::optional<int64_t> {
    if (value.starts_with('"') && arrow::is_temporal(type->id()))
      return ParseTime(UnquoteJson(value), *type);
    if (int64_t number = 0; absl::SimpleAtoi(value, &number)) return number;
    if (uint64_t number = 0; absl::SimpleAtoi(value, &number)) return number;
    return std::nullopt;
  };
  const int bytes = type->byte_width();
  if (bytes == 1) return BuildFixed<int8_t>(type, values, parse);
  if (bytes == 2) return BuildFixed<int16_t>(type, values, parse);
  if (bytes == 4) return BuildFixed<int32_t>(type, values, parse);
  return BuildFixed<int64_t>(type, values, parse);
}

std::optional<double> ParseReal(std::string_view value) {
  double number = 0;
  return absl::SimpleAtod(value, &number) ? std::optional(number) : std::nullopt;
}

std::optional<uint16_t> ParseHalf(std::string_view value) {
  const std::optional<double> number = ParseReal(value);
  return number ? std::optional(arrow::util::Float16::FromDouble(*number).bits()) : std::nullopt;
}

template <typename Decimal>
ArrayResult BuildDecimals(const TypePointer& type, Values values) {
  const int32_t wanted = static_cast<const arrow::DecimalType&>(*type).scale();
  return BuildFixed<Decimal>(type, values, [&](std::string_view value) -> std::optional<Decimal> {
    Decimal number;
    int32_t precision = 0;
    int32_t scale = 0;
    const std::string text = value.starts_with('"') ? UnquoteJson(value) : std::string(value);
    if (!Decimal::FromString(text, &number, &precision, &scale).ok()) return std::nullopt;
    if (scale == wanted) return number;
    const arrow::Result<Decimal> scaled = number.Rescale(scale, wanted);
    return scaled.ok() ? std::optional(*scaled) : std::nullopt;
  });
}

enum class Spelling { kText, kBase64, kJson };

template <typename Builder>
ArrayResult BuildBytes(const TypePointer& type, Values values, Spelling spelling) {
  ARROW_ASSIGN_OR_RAISE(const auto any, arrow::MakeBuilder(type));
  auto& builder = static_cast<Builder&>(*any);
  for (const std::string_view value : values) {
    if (value == kNull) {
      ARROW_RETURN_NOT_OK(builder.AppendNull());
      continue;
    }
    if (spelling != Spelling::kJson && !value.starts_with('"')) return Mismatch(value, *type);
    std::string bytes = spelling == Spelling::kJson ? std::string(value) : UnquoteJson(value);
    if (spelling == Spelling::kBase64 && !absl::Base64Unescape(std::string(bytes), &bytes))
      return Mismatch(value, *type);
    if (type->byte_width() >= 0 && type->byte_width() != std::ssize(bytes))
      return Mismatch(value, *type);
    ARROW_RETURN_NOT_OK(builder.Append(std::string_view(bytes)));
  }
  return builder.Finish();
}

ArrayResult BuildAnyBytes(const TypePointer& type, Values values, Spelling spelling) {
  const Type::type id = type->id();
  if (arrow::is_binary_like(id)) return BuildBytes<arrow::BinaryBuilder>(type, values, spelling);
  if (arrow::is_large_binary_like(id))
    return BuildBytes<arrow::LargeBinaryBuilder>(type, values, spelling);
  if (arrow::is_binary_view_like(id))
    return BuildBytes<arrow::BinaryViewBuilder>(type, values, spelling);
  return BuildBytes<arrow::FixedSizeBinaryBuilder>(type, values, spelling);
}

ArrayResult BuildBooleans(Values values) {
  arrow::BooleanBuilder builder;
  for (const std::string_view value : values)
    ARROW_RETURN_NOT_OK(value == kNull ? builder.AppendNull() : builder.Append(value == "true"));
  return builder.Finish();
}

template <typename Offset>
ArrayResult BuildLists(const TypePointer& type, Values values) {
  const bool fixed = type->id() == Type::FIXED_SIZE_LIST;
  const size_t size = fixed ? static_cast<const arrow::FixedSizeListType&>(*type).list_size() : 0;
  std::vector<std::string_view> items;
  std::vector<Offset> offsets = {0};
  for (const std::string_view value : values) {
    if (value != kNull && !value.starts_with('[')) return Mismatch(value, *type);
    const std::vector<std::string_view> own =
        value == kNull ? std::vector(size, kNull) : SplitJsonArray(value);
    if (fixed && own.size() != size) return Mismatch(value, *type);
    items.insert(items.end(), own.begin(), own.end());
    offsets.push_back(static_cast<Offset>(items.size()));
  }
  ARROW_ASSIGN_OR_RAISE(const auto child, BuildArray(type->field(0)->type(), items));
  ARROW_ASSIGN_OR_RAISE(auto validity, ValidityOf(values));
  arrow::BufferVector buffers = {validity};
  if (!fixed) buffers.push_back(arrow::Buffer::FromVector(std::move(offsets)));
  return arrow::MakeArray(
      arrow::ArrayData::Make(type, std::ssize(values), buffers, {child->data()}));
}

ArrayResult BuildStructs(const TypePointer& type, Values values) {
  const auto& fields = static_cast<const arrow::StructType&>(*type);
  std::vector members(fields.num_fields(), std::vector(values.size(), kNull));
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == kNull) continue;
    if (!values[i].starts_with('{')) return Mismatch(values[i], *type);
    for (const JsonMember& member : SplitJsonObject(values[i])) {
      const int field = fields.GetFieldIndex(member.key);
      if (field < 0) return Mismatch(values[i], *type);
      members[field][i] = member.value;
    }
  }
  arrow::ArrayDataVector children;
  for (int field = 0; field < fields.num_fields(); ++field) {
    ARROW_ASSIGN_OR_RAISE(const auto child,
                          BuildArray(fields.field(field)->type(), members[field]));
    children.push_back(child->data());
  }
  ARROW_ASSIGN_OR_RAISE(auto validity, ValidityOf(values));
  return arrow::MakeArray(arrow::ArrayData::Make(type, std::ssize(values), {validity}, children));
}

ArrayResult BuildCoded(const TypePointer& type, Values values) {
  const auto& coding = static_cast<const arrow::DictionaryType&>(*type);
  ARROW_ASSIGN_OR_RAISE(const auto plain, BuildArray(coding.value_type(), values));
  ARROW_ASSIGN_OR_RAISE(const arrow::Datum coded, arrow::compute::DictionaryEncode(plain));
  const auto array = coded.array_as<arrow::DictionaryArray>();
  ARROW_ASSIGN_OR_RAISE(const auto indices,
                        arrow::compute::Cast(*array->indices(), coding.index_type()));
  return arrow::DictionaryArray::FromArrays(type, indices, array->dictionary());
}

ArrayResult BuildExtension(const TypePointer& type, Values values) {
  const TypePointer& storage = static_cast<const arrow::ExtensionType&>(*type).storage_type();
  ARROW_ASSIGN_OR_RAISE(const auto stored, IsJsonType(*type)
                                               ? BuildAnyBytes(storage, values, Spelling::kJson)
                                               : BuildArray(storage, values));
  return arrow::ExtensionType::WrapArray(type, stored);
}

}  // namespace

ArrayResult BuildArray(const TypePointer& type, Values values) {
  switch (type->id()) {
    case Type::NA:
      return arrow::MakeArrayOfNull(type, std::ssize(values));
    case Type::BOOL:
      return BuildBooleans(values);
    case Type::HALF_FLOAT:
      return BuildFixed<uint16_t>(type, values, ParseHalf);
    case Type::FLOAT:
      return BuildFixed<float>(type, values, ParseReal);
    case Type::DOUBLE:
      return BuildFixed<double>(type, values, ParseReal);
    case Type::STRING:
    case Type::LARGE_STRING:
    case Type::STRING_VIEW:
      return BuildAnyBytes(type, values, Spelling::kText);
    case Type::BINARY:
    case Type::LARGE_BINARY:
    case Type::BINARY_VIEW:
    case Type::FIXED_SIZE_BINARY:
      return BuildAnyBytes(type, values, Spelling::kBase64);
    case Type::DECIMAL32:
      return BuildDecimals<arrow::Decimal32>(type, values);
    case Type::DECIMAL64:
      return BuildDecimals<arrow::Decimal64>(type, values);
    case Type::DECIMAL128:
      return BuildDecimals<arrow::Decimal128>(type, values);
    case Type::DECIMAL256:
      return BuildDecimals<arrow::Decimal256>(type, values);
    case Type::LIST:
    case Type::MAP:
    case Type::FIXED_SIZE_LIST:
      return BuildLists<int32_t>(type, values);
    case Type::LARGE_LIST:
      return BuildLists<int64_t>(type, values);
    case Type::STRUCT:
      return BuildStructs(type, values);
    case Type::DICTIONARY:
      return BuildCoded(type, values);
    case Type::EXTENSION:
      return BuildExtension(type, values);
    default:
      return BuildIntegers(type, values);
  }
}

}  // namespace chorus::tables
