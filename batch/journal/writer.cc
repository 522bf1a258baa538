#include "batch/journal/writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "batch/journal/frames.h"
#include "data/output_files.h"
#include "util/status.h"
#include "util/ticker.h"

namespace chorus::journal {
namespace {

constexpr size_t kBytesPerWrite = size_t{1} << 20;

}  // namespace

Writer::Writer(File file, std::filesystem::path path)
    : file_(std::move(file)),
      path_(std::move(path)),
      syncer_(StartTicker(std::chrono::seconds(1), [this] {
        if (unsynced_.exchange(false) && fdatasync(file_.descriptor()) != 0 && errno != EINVAL) {
          sync_errno_ = errno;
        }
      })) {}

Writer::~Writer() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

absl::StatusOr<std::unique_ptr<Writer>> Writer::Draft(const std::filesystem::path& path,
                                                      const JobIdentity& identity,
                                                      const std::filesystem::path& like) {
  const std::string draft = path.string() + ".new";
  ASSIGN_OR_RETURN(File file, File::CreateLike(draft, like, O_RDWR | O_APPEND));
  std::unique_ptr<Writer> writer(new Writer(std::move(file), path));
  writer->draft_ = draft;
  writer->ready_ = kFirstLine;
  writer->Append(Job{DumpJson(ToJson(identity))});
  return writer;
}

absl::Status Writer::Commit() {
  RETURN_IF_ERROR(Sync());
  RETURN_IF_ERROR(RenameDurably(draft_, path_));
  draft_.clear();
  file_.set_name(path_);
  return absl::OkStatus();
}

absl::StatusOr<bool> Writer::Restore() {
  if (!draft_.empty() || PathExists(path_)) return false;
  const std::string draft = path_.string() + ".new";
  const absl::Cleanup remove_draft = [&] { unlink(draft.c_str()); };
  std::error_code ignored;
  std::filesystem::create_directories(path_.parent_path(), ignored);
  ASSIGN_OR_RETURN(File copy,
                   File::CreateLike(draft, absl::StrCat("/proc/self/fd/", file_.descriptor()),
                                    O_RDWR | O_APPEND));
  ASSIGN_OR_RETURN(const uint64_t size, file_.Size());
  std::string piece;
  for (uint64_t at = 0; at < size; at += piece.size()) {
    piece.resize(std::min<uint64_t>(size - at, kBytesPerWrite));
    RETURN_IF_ERROR(file_.ReadAt(at, std::as_writable_bytes(std::span(piece))));
    RETURN_IF_ERROR(copy.Write(piece));
  }
  RETURN_IF_ERROR(copy.Sync());
  RETURN_IF_ERROR(RenameDurably(draft, path_));
  // Keep the descriptor's number, which the sync thread is using.
  if (dup3(copy.descriptor(), file_.descriptor(), O_CLOEXEC) < 0)
    return ErrnoError("write", path_.native());
  return true;
}

absl::StatusOr<std::unique_ptr<Writer>> Writer::Reopen(const std::filesystem::path& path,
                                                       uint64_t end) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_RDWR | O_APPEND));
  if (ftruncate(file.descriptor(), static_cast<off_t>(end)) != 0)
    return ErrnoError("write", file.name());
  return std::unique_ptr<Writer>(new Writer(std::move(file), path));
}

void Writer::Append(Record record) {
  AppendFrame(Encode(std::move(record)), ready_);
  if (ready_.size() >= kBytesPerWrite) Flush().IgnoreError();
}

absl::Status Writer::Flush() {
  if (failure_.ok() && sync_errno_ != 0) {
    failure_ = absl::ErrnoToStatus(sync_errno_, "cannot write " + file_.name());
  }
  if (failure_.ok() && !ready_.empty()) {
    failure_ = file_.Write(ready_);
    unsynced_ = true;
  }
  ready_.clear();
  return failure_;
}

absl::Status Writer::Sync() {
  const absl::Status flushed = Flush();
  const absl::Status synced = file_.Sync();  // even after an error, to save the earlier rows
  return flushed.ok() ? synced : flushed;
}

}  // namespace chorus::journal
