#include "data/tables/arrow/categories.h"

#include <arrow/util/key_value_metadata.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "data/tables/arrow/json_values.h"
#include "util/json_text.h"

namespace chorus::tables {
namespace {

constexpr const char* kCategoriesKey = "chorus.categories";
constexpr size_t kMostCategoryBytes = size_t{4} << 20;

}  // namespace

void Categories::Add(std::string_view value) {
  if (too_many_ || value == "null" || !places_.try_emplace(value, std::ssize(values_)).second)
    return;
  values_.emplace_back(value);
  bytes_ += value.size();
  too_many_ = bytes_ > kMostCategoryBytes;
}

void Categories::Add(const arrow::Array& dictionary) {
  for (int64_t i = 0; i < dictionary.length() && !too_many_; ++i) {
    std::string value;
    AppendJson(dictionary, i, value);
    Add(value);
  }
}

void Categories::Add(const arrow::Field& labelled) {
  const std::string list =
      labelled.HasMetadata() ? labelled.metadata()->Get(kCategoriesKey).ValueOr("") : "";
  too_many_ = too_many_ || list.empty();
  if (too_many_) return;
  for (const std::string_view value : SplitJsonArray(list)) Add(value);
}

std::shared_ptr<arrow::Field> Categories::Label(const arrow::Field& field) const {
  const std::string list = too_many_ ? "" : absl::StrCat("[", absl::StrJoin(values_, ","), "]");
  return field.WithMergedMetadata(arrow::key_value_metadata({kCategoriesKey}, {list}));
}

std::shared_ptr<arrow::Field> Categories::Unlabel(const arrow::Field& field) {
  if (!field.HasMetadata()) return field.RemoveMetadata();
  const auto metadata = field.metadata()->Copy();
  ARROW_UNUSED(metadata->Delete(kCategoriesKey));
  return metadata->size() > 0 ? field.WithMetadata(metadata) : field.RemoveMetadata();
}

std::shared_ptr<arrow::DataType> Categories::Widen(const arrow::DictionaryType& type) const {
  const size_t count = too_many_ ? SIZE_MAX : values_.size();
  const auto needed = count <= INT8_MAX    ? arrow::int8()
                      : count <= INT16_MAX ? arrow::int16()
                                           : arrow::int32();
  const bool fits = type.index_type()->bit_width() >= needed->bit_width();
  return arrow::dictionary(fits ? type.index_type() : needed, type.value_type(), type.ordered());
}

arrow::Result<std::shared_ptr<arrow::Array>> Categories::Encode(
    const std::shared_ptr<arrow::DataType>& type, std::span<const std::string_view> values) const {
  std::vector<std::string> places;
  for (const std::string_view value : values) {
    const auto found = places_.find(value);
    if (too_many_ || (found == places_.end() && value != "null")) return BuildArray(type, values);
    places.push_back(found == places_.end() ? "null" : absl::StrCat(found->second));
  }
  const auto& coding = static_cast<const arrow::DictionaryType&>(*type);
  const auto build = [](const auto& of, const std::vector<std::string>& texts) {
    return BuildArray(of, std::vector<std::string_view>(texts.begin(), texts.end()));
  };
  ARROW_ASSIGN_OR_RAISE(const auto indices, build(coding.index_type(), places));
  ARROW_ASSIGN_OR_RAISE(const auto dictionary, build(coding.value_type(), values_));
  return arrow::DictionaryArray::FromArrays(type, indices, dictionary);
}

}  // namespace chorus::tables
