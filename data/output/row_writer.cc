#include "data/output/row_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <utility>

#include "data/output_files.h"
#include "util/file_access.h"
#include "util/file_lock.h"
#include "util/status.h"
#include "util/utf8.h"

namespace chorus {

absl::StatusOr<std::unique_ptr<RowWriter>> RowWriter::Open(const OutputOptions& options,
                                                           const std::string& input_path,
                                                           Console& console) {
  const std::string& name = options.path;
  if (!IsFileOutput(name)) {
    ASSIGN_OR_RETURN(File file, IsStandardOutput(name)
                                    ? File::Duplicate(STDOUT_FILENO, "standard output")
                                    : File::Open(name, O_WRONLY));
    return std::unique_ptr<RowWriter>(new RowWriter(std::move(file), console));
  }
  const OutputFiles files(name);
  RETURN_IF_ERROR(files.Prepare(input_path));
  ASSIGN_OR_RETURN(File file, File::Open(files.partial, O_WRONLY | O_CREAT));
  // Some network file systems have no locks, which is no reason to stop.
  if (TryLock(file) == LockResult::kBusy) {
    return Invalid("another job is writing ", files.partial.string());
  }
  std::unique_ptr<RowWriter> writer(new RowWriter(std::move(file), console));
  writer->files_ = files;
  if (!options.overwrite) RETURN_IF_ERROR(files.CheckVacant());
  CopyAccess(files.output, files.partial);
  return writer;
}

RowWriter::~RowWriter() {
  if (writes_file() && file_.Size().value_or(1) == 0) unlink(files_->partial.c_str());
}

void RowWriter::Add(std::string_view text) {
  if (joiner_) return joiner_->Add(text, ready_);
  ready_ += text;
}

absl::Status RowWriter::Flush() {
  if (ready_.empty()) return absl::OkStatus();
  if (!writes_file()) console_.ClearProgress();
  // Truncate only at the first write, so a job that fails to start leaves earlier rows intact.
  if (writes_file() && !std::exchange(started_, true) && ftruncate(file_.descriptor(), 0) != 0) {
    broken_ = true;
    return ErrnoError("write", files_->partial.native());
  }
  absl::Status status = file_.Write(ready_);
  broken_ = !status.ok();
  ready_.clear();
  return status;
}

absl::Status RowWriter::Write(std::string_view text) {
  constexpr size_t kBytesPerWrite = size_t{1} << 18;
  Add(text);
  return ready_.size() < kBytesPerWrite ? absl::OkStatus() : Flush();
}

absl::Status RowWriter::Complete(const TableFacts& facts) {
  if (joiner_) joiner_->Finish(ready_);
  RETURN_IF_ERROR(Flush());
  if (!writes_file()) return absl::OkStatus();
  if (files_->is_plain_lines()) {
    RETURN_IF_ERROR(file_.Sync());
    return RenameDurably(files_->partial, files_->output);
  }
  RETURN_IF_ERROR(WriteDraft(
      *files_, facts,
      [&](VisitRow visit) {
        return VisitLines(files_->partial,
                          [&](std::string_view line) { return visit(StripSpace(line)); });
      },
      console_));
  RETURN_IF_ERROR(CommitDraft(*files_));
  Discard();
  return absl::OkStatus();
}

void RowWriter::Discard() {
  if (writes_file()) unlink(files_->partial.c_str());
}

void RowWriter::KeepFinishedRows() {
  if (joiner_) joiner_->Finish(ready_);
  if (!broken_) {
    if (const absl::Status status = Flush(); !status.ok()) console_.Error(status.message());
  }
  if (started_ && file_.Size().value_or(0) > 0) {
    console_.Line(absl::StrCat(broken_ ? "the rows that could be written" : "the finished rows",
                               " are in ", files_->partial.string()));
  }
}

absl::Status VisitLines(const std::filesystem::path& path,
                        absl::FunctionRef<absl::Status(std::string_view line)> visit) {
  ASSIGN_OR_RETURN(File file, File::OpenToRead(path));
  std::vector<char> buffer(size_t{1} << 18);
  std::string line;
  for (;;) {
    ASSIGN_OR_RETURN(const size_t count, file.ReadSome(buffer));
    if (count == 0) return line.empty() ? absl::OkStatus() : visit(line);
    std::string_view bytes(buffer.data(), count);
    for (size_t end = 0; (end = bytes.find('\n')) != std::string_view::npos;
         bytes.remove_prefix(end + 1)) {
      line += bytes.substr(0, end + 1);
      RETURN_IF_ERROR(visit(line));
      line.clear();
    }
    line += bytes;
  }
}

}  // namespace chorus
