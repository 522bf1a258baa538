#include "util/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <vector>

#include "util/draft_file.h"
#include "util/file_access.h"
#include "util/file_fence.h"
#include "util/status.h"
#include "util/text_decoder.h"
#include "util/utf8.h"

namespace chorus {
namespace {

bool LeadsOutOfFence(const std::filesystem::path& path) {
  const FileFence* fence = FileFence::Current();
  return fence != nullptr && !fence->Resolve(path).ok();
}

}  // namespace

absl::Status ErrnoError(std::string_view action, std::string_view name) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", action, " ", name));
}

absl::StatusOr<File> File::Open(const std::filesystem::path& path, int flags) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor < 0) return ErrnoError("open", path.native());
  return File(descriptor, path.string());
}

absl::StatusOr<File> File::CreateLike(const std::filesystem::path& path,
                                      const std::filesystem::path& like, int flags) {
  ASSIGN_OR_RETURN(File file, Open(path, flags | O_CREAT | O_TRUNC));
  CopyAccess(like, path);
  return file;
}

absl::StatusOr<File> File::OpenToRead(const std::filesystem::path& path) {
  if (IsDirectory(path)) return Invalid(path.string(), " is a folder, not a file");
  if (FileFence::Current() == nullptr) return Open(path, O_RDONLY);
  ASSIGN_OR_RETURN(const int descriptor, FileFence::Current()->OpenToRead(path));
  return File(descriptor, path.string());
}

absl::StatusOr<File> File::Duplicate(int descriptor, std::string name) {
  const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 3);
  if (copy < 0) return ErrnoError("open", name);
  return File(copy, std::move(name));
}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(name_, other.name_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<uint64_t> File::Size() const {
  struct stat info{};
  if (fstat(descriptor_, &info) != 0) return ErrnoError("read", name_);
  return info.st_size;
}

absl::StatusOr<size_t> File::ReadSome(std::span<char> buffer) {
  const ssize_t count = TEMP_FAILURE_RETRY(read(descriptor_, buffer.data(), buffer.size()));
  if (count < 0) return ErrnoError("read", name_);
  return count;
}

absl::Status File::ReadAt(uint64_t offset, std::span<std::byte> buffer) const {
  while (!buffer.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pread(descriptor_, buffer.data(), buffer.size(), offset));
    if (count < 0) return ErrnoError("read", name_);
    if (count == 0) return absl::DataLossError(absl::StrCat(name_, " is truncated"));
    buffer = buffer.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status File::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) return ErrnoError("write", name_);
    bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status File::Sync() {
  if (fsync(descriptor_) != 0 && errno != EINVAL) return ErrnoError("write", name_);
  return absl::OkStatus();
}

bool PathExists(const std::filesystem::path& path) {
  std::error_code ignored;
  return LeadsOutOfFence(path) || std::filesystem::exists(path, ignored);
}

bool IsDirectory(const std::filesystem::path& path) {
  std::error_code ignored;
  return !LeadsOutOfFence(path) && std::filesystem::is_directory(path, ignored);
}

std::filesystem::path RealPath(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
}

bool IsSameFile(const std::filesystem::path& one, const std::filesystem::path& other) {
  std::error_code ignored;
  const std::filesystem::path real = RealPath(one);  // empty if it cannot be found out
  return (!real.empty() && real == RealPath(other)) ||
         std::filesystem::equivalent(one, other, ignored);
}

bool LiesIn(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return !folder.empty() && RealPath(path).native().starts_with((RealPath(folder) / "").native());
}

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(File file, File::OpenToRead(path));
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  std::string text;
  if (size <= kMaxTextFileBytes) text.reserve(size);
  TextDecoder decoder;
  std::vector<char> buffer(size_t{1} << 16);
  for (size_t count = 1; count > 0;) {
    if (std::max<uint64_t>(size, text.size()) > kMaxTextFileBytes) {
      return Invalid(file.name(), " is larger than the limit of ", kMaxTextFileBytes >> 20, " MiB");
    }
    ASSIGN_OR_RETURN(count, file.ReadSome(buffer));
    decoder.Append({buffer.data(), count}, text);
  }
  decoder.Finish(text);
  if (const size_t at = FindInvalidUtf8(text); at != std::string::npos) {
    return Invalid(file.name(), " is not UTF-8 text at byte ", at, "; save it as UTF-8");
  }
  return text;
}

absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view content) {
  DraftFile file(path);
  file.Write(content);
  return file.Publish();
}

}  // namespace chorus
