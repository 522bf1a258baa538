#include "data/input/recorded_rows.h"

#include <cstring>

#include "util/status.h"

namespace chorus {
namespace {

// A row's header in the scratch file. Its text and then its error message follow.
struct RowHead {
  int64_t number;
  size_t text_bytes;
  size_t error_bytes;
  RowKind kind;
  int32_t first_among_json;
};

}  // namespace

absl::StatusOr<std::optional<SourceRow>> RecordedRows::Next(std::chrono::milliseconds wait) {
  if (offset_ < record_.size()) return Replay();
  ASSIGN_OR_RETURN(std::optional<SourceRow> row, pipe_->Next(wait));
  if (!row || !recording_) return row;
  const RowHead head{row->number, row->text.size(), row->error.message().size(), row->kind,
                     row->first_among_json};
  RETURN_IF_ERROR(record_.Append(
      absl::StrCat(std::string_view(reinterpret_cast<const char*>(&head), sizeof(head)), row->text,
                   row->error.message())));
  offset_ = record_.size();
  return row;
}

absl::StatusOr<std::optional<SourceRow>> RecordedRows::Replay() {
  RowHead head{};
  ASSIGN_OR_RETURN(const std::string bytes, record_.Read(offset_, sizeof(head)));
  std::memcpy(&head, bytes.data(), sizeof(head));
  SourceRow row{
      .number = head.number, .kind = head.kind, .first_among_json = head.first_among_json != 0};
  ASSIGN_OR_RETURN(row.text,
                   record_.Read(offset_ + sizeof(head), head.text_bytes + head.error_bytes));
  offset_ += sizeof(head) + row.text.size();
  if (head.error_bytes > 0) row.error = Invalid(row.text.substr(head.text_bytes));
  row.text.resize(head.text_bytes);
  return row;
}

}  // namespace chorus
