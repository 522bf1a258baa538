// The categories of a dictionary column, in their order and with those that no row uses. Rows carry
// only values, so the categories travel in the metadata of the column's field.
#pragma once

#include <arrow/array.h>
#include <arrow/type.h>

#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace chorus::tables {

class Categories {
 public:
  // `value` is JSON.
  void Add(std::string_view value);
  void Add(const arrow::Array& dictionary);
  void Add(const arrow::Field& labelled);
  std::shared_ptr<arrow::Field> Label(const arrow::Field& field) const;
  static std::shared_ptr<arrow::Field> Unlabel(const arrow::Field& field);

  // `type`, with a wider index type if that is needed for this many categories.
  std::shared_ptr<arrow::DataType> Widen(const arrow::DictionaryType& type) const;
  arrow::Result<std::shared_ptr<arrow::Array>> Encode(
      const std::shared_ptr<arrow::DataType>& type, std::span<const std::string_view> values) const;

 private:
  absl::flat_hash_map<std::string, int64_t> places_;
  std::vector<std::string> values_;
  size_t bytes_ = 0;
  // A huge dictionary is just compression, not categories, so each row group then gets its own.
  bool too_many_ = false;
};

}  // namespace chorus::tables
