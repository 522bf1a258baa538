#include "util/scratch_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "util/status.h"

namespace chorus {

absl::Status ScratchFile::Append(std::string_view bytes) {
  constexpr size_t kMostBytesInMemory = size_t{4} << 20;
  if (!file_ && size_ + bytes.size() > kMostBytesInMemory) {
    std::error_code error;
    if (folder_.empty()) folder_ = std::filesystem::temp_directory_path(error);
    std::string path = folder_ / ".chorus-XXXXXX";
    const std::string name = "a scratch file in " + folder_.string();
    const int descriptor = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor < 0) return ErrnoError("create", name);
    unlink(path.c_str());
    absl::StatusOr<File> file = File::Duplicate(descriptor, name);
    close(descriptor);
    ASSIGN_OR_RETURN(file_, std::move(file));
    RETURN_IF_ERROR(file_->Write(std::exchange(first_bytes_, {})));
  }
  size_ += bytes.size();
  if (file_) return file_->Write(bytes);
  first_bytes_ += bytes;
  return absl::OkStatus();
}

absl::StatusOr<std::string> ScratchFile::Read(uint64_t offset, size_t count) const {
  if (!file_) return first_bytes_.substr(offset, count);
  std::string bytes(count, '\0');
  RETURN_IF_ERROR(file_->ReadAt(offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

void ScratchFile::Release(uint64_t offset, uint64_t count) const {
  if (!file_) return;
  fallocate(file_->descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(offset), static_cast<off_t>(count));
}

}  // namespace chorus
