#include "data/input/partitions.h"

#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "util/json.h"
#include "util/percent.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {
namespace {

std::string UnescapePercents(std::string_view text) { return RepairUtf8(DecodePercents(text)); }

class PartitionRows final : public RowSource {
 public:
  PartitionRows(std::unique_ptr<RowSource> rows, std::vector<PartitionValue> values)
      : rows_(std::move(rows)), values_(std::move(values)) {}

  absl::StatusOr<std::optional<SourceRow>> Next(std::chrono::milliseconds wait) override {
    ASSIGN_OR_RETURN(std::optional<SourceRow> row, rows_->Next(wait));
    if (!row || row->kind == RowKind::kPlain) return row;
    // All rows of a table lack the same columns, so only JSON rows need checking one by one.
    if (!missing_ || row->kind == RowKind::kJson) missing_ = MissingMembers(row->text);
    if (missing_ && !row->text.empty()) row->text.insert(row->text.rfind('}'), *missing_);
    return row;
  }

  bool done() const override { return rows_->done(); }
  std::optional<double> FractionRead() const override { return rows_->FractionRead(); }
  std::string_view unit() const override { return rows_->unit(); }
  const FormulaColumns* formula_columns() const override { return rows_->formula_columns(); }
  std::string schema() const override {
    const std::string own = rows_->schema();
    return own.empty() ? own : (*LoadTables())->AddPartitions(own, values_);
  }

 private:
  // None if the row is no object.
  std::optional<std::string> MissingMembers(std::string_view text) const {
    const Json row = ParseJson(text, kMaxRowValues).value_or(Json());
    if (!row.is_object() || row.empty()) return std::nullopt;
    std::string members;
    for (const PartitionValue& value : values_) {
      if (!row.contains(value.name))
        absl::StrAppend(&members, ",", QuoteJson(value.name), ":", value.json);
    }
    return members;
  }

  std::unique_ptr<RowSource> rows_;
  std::vector<PartitionValue> values_;
  std::optional<std::string> missing_;
};

}  // namespace

std::vector<std::vector<PartitionValue>> ReadPartitions(std::span<const std::string> paths) {
  std::vector<std::vector<PartitionValue>> all;
  std::set<std::string> has_text;
  for (const std::string& path : paths) {
    std::vector<PartitionValue>& values = all.emplace_back();
    for (const auto& folder : std::filesystem::path(path).parent_path()) {
      const size_t equals = folder.native().find('=');
      if (equals == 0 || equals == std::string::npos) continue;
      const std::string text = UnescapePercents(folder.native().substr(equals + 1));
      const bool null = text == "__HIVE_DEFAULT_PARTITION__";
      values.push_back(
          {UnescapePercents(folder.native().substr(0, equals)), null ? "null" : QuoteJson(text)});
      // Only canonical integers count as numbers. pyarrow would merge 007 and 7.
      if (int32_t number = 0;
          !null && (!absl::SimpleAtoi(text, &number) || absl::StrCat(number) != text))
        has_text.insert(values.back().name);
    }
  }
  for (std::vector<PartitionValue>& values : all) {
    for (PartitionValue& value : values) {
      value.is_integer = !has_text.contains(value.name);
      const std::string_view digits = std::string_view(value.json).substr(1, value.json.size() - 2);
      if (int32_t number = 0; value.is_integer && absl::SimpleAtoi(digits, &number))
        value.json = absl::StrCat(number);
    }
  }
  return all;
}

std::unique_ptr<RowSource> WithPartitions(std::unique_ptr<RowSource> rows,
                                          std::vector<PartitionValue> values) {
  if (values.empty()) return rows;
  return std::make_unique<PartitionRows>(std::move(rows), std::move(values));
}

}  // namespace chorus
