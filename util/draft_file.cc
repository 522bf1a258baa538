#include "util/draft_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "util/status.h"

namespace chorus {

DraftFile::DraftFile(std::filesystem::path path)
    : path_(std::move(path)),
      draft_(absl::StrCat(path_.string(), ".", getpid(), ".tmp")),
      file_(File::CreateLike(draft_, path_, O_WRONLY)) {}

DraftFile::~DraftFile() { unlink(draft_.c_str()); }

void DraftFile::Write(std::string_view bytes) {
  if (!file_.ok()) return;
  if (absl::Status status = file_->Write(bytes); !status.ok()) file_ = std::move(status);
}

absl::Status DraftFile::Publish() {
  RETURN_IF_ERROR(status());
  RETURN_IF_ERROR(file_->Sync());
  if (rename(draft_.c_str(), path_.c_str()) != 0) return ErrnoError("write", path_.native());
  return absl::OkStatus();
}

}  // namespace chorus
