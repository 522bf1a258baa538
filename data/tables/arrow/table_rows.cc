#include <arrow/array.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>

#include <algorithm>
#include <set>

#include "data/tables/arrow/arrow_tables.h"
#include "data/tables/arrow/categories.h"
#include "data/tables/arrow/int96.h"
#include "data/tables/arrow/json_values.h"
#include "data/tables/arrow/output_schema.h"
#include "data/tables/arrow/table_metadata.h"

namespace chorus::tables {
namespace {

// The cap on memory for decoded pages and record batches.
constexpr int64_t kMaxDecodedBytes = int64_t{4} << 30;
constexpr int64_t kBytesPerBatch = int64_t{8} << 20;
// Dictionary-encoded values may expand far beyond their page's size, so also cap a batch's rows.
constexpr int64_t kMostRowsPerBatch = 256;

using BatchResult = arrow::Result<std::shared_ptr<arrow::RecordBatch>>;

// Never destroyed, as Arrow's threads may free a buffer after its reader has gone. It uses the
// system's allocator, as Arrow's own reserves more address space than `ulimit -v` may allow.
arrow::MemoryPool* ReadersPool() {
  static auto* pool = new arrow::CappedMemoryPool(arrow::system_memory_pool(), kMaxDecodedBytes);
  return pool;
}

bool HoldsJsonType(const arrow::DataType& type) {
  return IsJsonType(type) || std::ranges::any_of(type.fields(), [](const auto& field) {
           return HoldsJsonType(*field->type());
         });
}

class TableRows : public RowSource {
 public:
  explicit TableRows(std::string name) : name_(std::move(name)) {}

  absl::Status Open(const std::filesystem::path& path, std::string_view format) {
    return Attempt(absl::StrCat("cannot read ", name_, " as ", format), [&] {
      ARROW_ASSIGN_OR_RAISE(file_, arrow::io::ReadableFile::Open(path, ReadersPool()));
      ARROW_ASSIGN_OR_RAISE(const auto schema, ReadSchema());
      std::set<std::string_view> names;
      for (const auto& field : schema->fields()) {
        if (!CanConvert(*field->type()))
          return arrow::Status::NotImplemented("the column ", field->ToString());
        if (!names.insert(field->name()).second)
          return arrow::Status::Invalid("two columns are named ", field->name());
      }
      schema_ = schema;
      for (int i = 0; i < schema->num_fields(); ++i) {
        const arrow::Field& field = *schema->field(i);
        if (field.type()->id() == arrow::Type::DICTIONARY) coded_.push_back({i});
        if (HoldsJsonType(*field.type())) json_columns_.push_back(field.name());
      }
      return arrow::Status::OK();
    });
  }

  absl::StatusOr<std::optional<SourceRow>> Next(std::chrono::milliseconds) override {
    while (!done_ && (batch_ == nullptr || in_batch_ == batch_->length())) {
      RETURN_IF_ERROR(Attempt(absl::StrCat("cannot read ", name_, " from row ", rows_ + 1),
                              [this] { return NextBatch(); }));
    }
    if (done_) return std::nullopt;
    SourceRow row{.number = ++rows_, .kind = RowKind::kTable, .json_columns = json_columns_};
    AppendJson(*batch_, in_batch_++, row.text);
    if (row.text.size() > kMaxRowBytes) {
      row = {.number = rows_, .error = RowTooLong()};
    } else if (FindInvalidUtf8(row.text) != std::string::npos) {
      row.text = RepairUtf8(row.text);
      row.error = Invalid("a string in it is not UTF-8");
    }
    return row;
  }

  bool done() const override { return done_; }
  std::optional<double> FractionRead() const override {
    if (batch_ == nullptr) return std::nullopt;
    return FractionDecoded() * rows_ / (rows_ + batch_->length() - in_batch_);
  }
  std::string_view unit() const override { return "row"; }
  std::string schema() const override {
    arrow::FieldVector fields = schema_->fields();
    for (const CodedColumn& column : coded_)
      fields[column.index] = column.categories.Label(*fields[column.index]);
    return SchemaBytes(arrow::Schema(fields, schema_->metadata()));
  }

 protected:
  virtual arrow::Result<std::shared_ptr<arrow::Schema>> ReadSchema() = 0;
  // Null at the end.
  virtual BatchResult ReadBatch() = 0;
  virtual double FractionDecoded() const = 0;

  std::shared_ptr<arrow::io::ReadableFile> file_;

 private:
  struct CodedColumn {
    int index;
    Categories categories;
    std::shared_ptr<arrow::Array> last;  // the dictionary, which most batches repeat
  };

  arrow::Status NextBatch() {
    batch_.reset();
    in_batch_ = 0;
    ARROW_ASSIGN_OR_RAISE(const auto batch, ReadBatch());
    done_ = batch == nullptr;
    if (done_) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(batch_, batch->ToStructArray());
    for (CodedColumn& column : coded_) {
      const auto dictionary =
          static_cast<const arrow::DictionaryArray&>(*batch_->field(column.index)).dictionary();
      if (column.last == nullptr || !column.last->Equals(dictionary))
        column.categories.Add(*dictionary);
      column.last = dictionary;
    }
    return arrow::Status::OK();
  }

  const std::string name_;
  std::shared_ptr<arrow::Schema> schema_;
  std::vector<CodedColumn> coded_;
  std::vector<std::string> json_columns_;
  std::shared_ptr<arrow::StructArray> batch_;
  int64_t in_batch_ = 0;
  int64_t rows_ = 0;
  bool done_ = false;
};

// Holds a page of each column at a time, however large the row groups are.
class ParquetRows final : public TableRows {
 public:
  using TableRows::TableRows;

 private:
  arrow::Result<std::shared_ptr<arrow::Schema>> ReadSchema() override {
    parquet::ReaderProperties pages(ReadersPool());
    pages.enable_buffered_stream();
    pages.set_buffer_size(int64_t{1} << 16);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties values;
    values.set_pre_buffer(false);
    values.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    ARROW_RETURN_NOT_OK(builder.Open(file_, pages));
    ARROW_ASSIGN_OR_RAISE(const auto unit, ChooseInt96Unit(*builder.raw_reader()));
    values.set_coerce_int96_timestamp_unit(unit);
    ARROW_ASSIGN_OR_RAISE(reader_, builder.memory_pool(ReadersPool())->properties(values)->Build());
    std::shared_ptr<arrow::Schema> schema;
    ARROW_RETURN_NOT_OK(reader_->GetSchema(&schema));
    index_ = RangeIndex::Find(*schema, reader_->parquet_reader()->metadata()->num_rows());
    return index_ ? index_->AddTo(*schema) : schema;
  }

  BatchResult ReadBatch() override {
    for (;;) {
      if (group_ != nullptr) {
        ARROW_ASSIGN_OR_RAISE(auto batch, group_->Next());
        if (batch != nullptr) {
          const int64_t first = std::exchange(decoded_, decoded_ + batch->num_rows());
          ARROW_RETURN_NOT_OK(batch->Validate());
          return index_ ? index_->AddTo(*batch, first) : batch;
        }
      }
      group_.reset();
      if (groups_opened_ == reader_->num_row_groups()) return nullptr;
      const auto group = reader_->parquet_reader()->metadata()->RowGroup(groups_opened_);
      const int64_t row_bytes = group->total_byte_size() / std::max<int64_t>(group->num_rows(), 1);
      reader_->set_batch_size(std::clamp<int64_t>(kBytesPerBatch / std::max<int64_t>(row_bytes, 1),
                                                  1, kMostRowsPerBatch));
      ARROW_ASSIGN_OR_RAISE(group_, reader_->GetRecordBatchReader({groups_opened_++}));
    }
  }

  double FractionDecoded() const override {
    return 1.0 * decoded_ / std::max<int64_t>(reader_->parquet_reader()->metadata()->num_rows(), 1);
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::unique_ptr<arrow::RecordBatchReader> group_;
  std::optional<RangeIndex> index_;
  int groups_opened_ = 0;
  int64_t decoded_ = 0;
};

// save_to_disk writes Arrow's stream format, and Feather is its file format.
class IpcRows final : public TableRows {
 public:
  using TableRows::TableRows;

 private:
  arrow::Result<std::shared_ptr<arrow::Schema>> ReadSchema() override {
    auto options = arrow::ipc::IpcReadOptions::Defaults();
    options.memory_pool = ReadersPool();
    options.use_threads = false;
    ARROW_ASSIGN_OR_RAISE(const auto magic, file_->Read(6));
    ARROW_RETURN_NOT_OK(file_->Seek(0));
    if (magic->ToString() == "ARROW1") {
      ARROW_ASSIGN_OR_RAISE(indexed_, arrow::ipc::RecordBatchFileReader::Open(file_, options));
      return indexed_->schema();
    }
    ARROW_ASSIGN_OR_RAISE(stream_, arrow::ipc::RecordBatchStreamReader::Open(file_, options));
    return stream_->schema();
  }

  BatchResult ReadBatch() override {
    if (indexed_ != nullptr && batches_ == indexed_->num_record_batches()) return nullptr;
    ARROW_ASSIGN_OR_RAISE(
        auto batch, stream_ != nullptr ? stream_->Next() : indexed_->ReadRecordBatch(batches_++));
    // IPC offsets come unchecked from the file, so validate them fully.
    if (batch != nullptr) ARROW_RETURN_NOT_OK(batch->ValidateFull());
    return batch;
  }

  double FractionDecoded() const override {
    if (indexed_ != nullptr) return 1.0 * batches_ / indexed_->num_record_batches();
    return 1.0 * file_->Tell().ValueOr(0) / file_->GetSize().ValueOr(1);
  }

  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  std::shared_ptr<arrow::ipc::RecordBatchStreamReader> stream_;
  int batches_ = 0;
};

}  // namespace

Tables::Source ArrowTables::ReadParquet(const std::filesystem::path& path,
                                        const std::string& name) const {
  auto rows = std::make_unique<ParquetRows>(name);
  RETURN_IF_ERROR(rows->Open(path, "Parquet"));
  return rows;
}

Tables::Source ArrowTables::ReadArrow(const std::filesystem::path& path,
                                      const std::string& name) const {
  auto rows = std::make_unique<IpcRows>(name);
  RETURN_IF_ERROR(rows->Open(path, "Arrow"));
  return rows;
}

}  // namespace chorus::tables
