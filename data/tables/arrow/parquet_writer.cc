#include <arrow/chunked_array.h>
#include <arrow/io/file.h>
#include <arrow/io/memory.h>
#include <arrow/table.h>
#include <parquet/arrow/writer.h>
#include <unistd.h>

#include <deque>
#include <set>

#include "data/tables/arrow/arrow_tables.h"
#include "data/tables/arrow/json_values.h"
#include "data/tables/arrow/output_schema.h"
#include "util/json_text.h"

namespace chorus::tables {
namespace {

// Limits on a row group, which is built in memory.
constexpr size_t kJsonBytesPerGroup = size_t{32} << 20;
constexpr size_t kCellsPerGroup = size_t{1} << 21;

// A column with fewer values than one in this many rows is written as runs of nulls.
constexpr size_t kSparseColumn = 64;

struct Cell {
  size_t row;
  std::string_view value;
};

size_t CountFields(const Shape& shape) {
  size_t fields = shape.keys.size();
  for (const Shape& child : shape.children) fields += CountFields(child);
  return fields;
}

arrow::Result<std::unique_ptr<parquet::arrow::FileWriter>> OpenParquet(
    const arrow::Schema& schema, std::shared_ptr<arrow::io::OutputStream> file) {
  const auto pages = parquet::WriterProperties::Builder()
                         .compression(parquet::Compression::SNAPPY)
                         ->max_row_group_length(kCellsPerGroup)
                         ->build();
  const auto types = parquet::ArrowWriterProperties::Builder().store_schema()->build();
  return parquet::arrow::FileWriter::Open(schema, arrow::default_memory_pool(), std::move(file),
                                          pages, types);
}

class ShardWriter {
 public:
  ShardWriter(const ParquetRequest& request, std::span<const std::string> untyped)
      : request_(request), untyped_(untyped) {
    for (const Column& column : request.columns)
      declared_fields_ += column.is_declared ? CountFields(column.shape) : 0;
  }

  int shards() const { return shards_; }
  // After an error: the column, if a value of it didn't fit its type.
  const std::optional<std::string>& misfit() const { return misfit_; }

  arrow::Status Add(std::string_view row) {
    if (writer_ == nullptr) ARROW_RETURN_NOT_OK(OpenShard());
    for (const JsonMember& member : SplitJsonObject(rows_.emplace_back(row))) {
      cells_.at(output_.schema->GetFieldIndex(member.key))
          .push_back({rows_.size() - 1, member.value});
      ++cell_count_;
    }
    cell_count_ += declared_fields_;
    bytes_ += row.size();
    const bool full = bytes_ >= kJsonBytesPerGroup || cell_count_ >= kCellsPerGroup;
    return full ? WriteGroup() : arrow::Status::OK();
  }

  arrow::Status Finish() {
    if (shards_ == 0) ARROW_RETURN_NOT_OK(OpenShard());
    if (!rows_.empty()) ARROW_RETURN_NOT_OK(WriteGroup());
    return writer_ != nullptr ? CloseShard() : arrow::Status::OK();
  }

 private:
  arrow::Status OpenShard() {
    if (output_.schema == nullptr) {
      ARROW_ASSIGN_OR_RAISE(output_, ChooseSchema(request_.columns, request_.schemas, untyped_));
      cells_.resize(request_.columns.size());
    }
    ARROW_ASSIGN_OR_RAISE(file_, arrow::io::FileOutputStream::Open(request_.path_of(shards_++)));
    return OpenParquet(*output_.schema, file_).Value(&writer_);
  }

  arrow::Status CloseShard() {
    ARROW_RETURN_NOT_OK(std::exchange(writer_, nullptr)->Close());
    if (fsync(file_->file_descriptor()) != 0 && errno != EINVAL)
      return arrow::Status::IOError(std::generic_category().message(errno));
    return file_->Close();
  }

  arrow::Result<arrow::ArrayVector> BuildColumn(int index) {
    const std::shared_ptr<arrow::DataType>& type = output_.schema->field(index)->type();
    const auto categories = output_.categories.find(index);
    const bool coded = categories != output_.categories.end();
    if (!coded && cells_[index].size() * kSparseColumn < rows_.size())
      return BuildSparseColumn(type, cells_[index]);
    std::vector<std::string_view> values(rows_.size(), "null");
    for (const Cell& cell : cells_[index]) values[cell.row] = cell.value;
    ARROW_ASSIGN_OR_RAISE(
        auto array, coded ? categories->second.Encode(type, values) : BuildArray(type, values));
    return arrow::ArrayVector{std::move(array)};
  }

  // Rows that each have keys of their own make a table that is nearly all nulls.
  arrow::Result<arrow::ArrayVector> BuildSparseColumn(const std::shared_ptr<arrow::DataType>& type,
                                                      std::span<const Cell> cells) {
    std::shared_ptr<arrow::Array>& nulls = nulls_[type->ToString()];
    if (nulls == nullptr || nulls->length() < std::ssize(rows_)) {
      ARROW_ASSIGN_OR_RAISE(nulls,
                            BuildArray(type, std::vector<std::string_view>(rows_.size(), "null")));
    }
    arrow::ArrayVector chunks;
    size_t next = 0;
    for (const Cell& cell : cells) {
      if (cell.row < next) chunks.pop_back();  // a key that a row repeats keeps its last value
      if (cell.row > next) chunks.push_back(nulls->Slice(0, cell.row - next));
      ARROW_ASSIGN_OR_RAISE(chunks.emplace_back(), BuildArray(type, {&cell.value, 1}));
      next = cell.row + 1;
    }
    if (next < rows_.size()) chunks.push_back(nulls->Slice(0, rows_.size() - next));
    return chunks;
  }

  arrow::Status WriteGroup() {
    ARROW_RETURN_NOT_OK(writer_->NewRowGroup());
    for (int index = 0; index < std::ssize(cells_); ++index) {
      const arrow::Result<arrow::ArrayVector> chunks = BuildColumn(index);
      if (!chunks.ok()) {
        const std::string& name = output_.schema->field(index)->name();
        if (chunks.status().IsInvalid()) misfit_ = name;
        return chunks.status().WithMessage("column ", name, ": ", chunks.status().message());
      }
      ARROW_RETURN_NOT_OK(
          writer_->WriteColumnChunk(std::make_shared<arrow::ChunkedArray>(*chunks)));
      cells_[index].clear();
    }
    rows_.clear();
    bytes_ = cell_count_ = 0;
    ARROW_ASSIGN_OR_RAISE(const uint64_t size, file_->Tell());
    return size >= request_.shard_bytes ? CloseShard() : arrow::Status::OK();
  }

  const ParquetRequest& request_;
  std::span<const std::string> untyped_;
  size_t declared_fields_ = 0;  // they take memory in every row, even under a null
  OutputSchema output_;
  std::optional<std::string> misfit_;
  std::shared_ptr<arrow::io::FileOutputStream> file_;
  std::unique_ptr<parquet::arrow::FileWriter> writer_;
  int shards_ = 0;
  std::deque<std::string> rows_;
  std::vector<std::vector<Cell>> cells_;  // by column; they point into the rows
  std::map<std::string, std::shared_ptr<arrow::Array>> nulls_;  // by type
  size_t cell_count_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<int> ArrowTables::WriteParquet(const ParquetRequest& request) const {
  const std::string what = "cannot write " + request.path_of(0).string();
  std::vector<std::string> untyped(request.untyped.begin(), request.untyped.end());
  for (;;) {
    ShardWriter writer(request, untyped);
    absl::Status status = request.rows(
        [&](std::string_view row) { return Attempt(what, [&] { return writer.Add(row); }); });
    if (status.ok()) status = Attempt(what, [&] { return writer.Finish(); });
    if (status.ok()) return writer.shards();
    // The merged type of two files may not hold every value: nanosecond timestamps can't reach the
    // year 9999. Rather than lose finished rows, retry with a type inferred from the JSON values.
    if (!writer.misfit() || std::ranges::count(untyped, *writer.misfit()) > 0) return status;
    untyped.push_back(*writer.misfit());
    std::error_code ignored;
    for (int shard = 1; shard < writer.shards(); ++shard)
      std::filesystem::remove(request.path_of(shard), ignored);
  }
}

absl::Status ArrowTables::CheckWritable(std::span<const std::string> schemas) const {
  if (std::ranges::any_of(schemas, &std::string::empty)) return absl::OkStatus();
  return Attempt("the input's columns cannot be written as Parquet", [&] {
    std::set<std::string> names;
    std::vector<Column> columns;
    for (const std::string& bytes : schemas) {
      ARROW_ASSIGN_OR_RAISE(const auto schema, ParseSchema(bytes));
      for (const auto& field : schema->fields()) {
        if (names.insert(field->name()).second) columns.push_back({field->name()});
      }
    }
    ARROW_ASSIGN_OR_RAISE(const OutputSchema output, ChooseSchema(columns, schemas, {}));
    return OpenParquet(*output.schema, std::make_shared<arrow::io::MockOutputStream>()).status();
  });
}

}  // namespace chorus::tables
