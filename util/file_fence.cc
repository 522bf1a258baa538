#include "util/file_fence.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <optional>
#include <utility>

#include "util/file.h"
#include "util/status.h"

namespace chorus {
namespace {

thread_local const FileFence* current_fence = nullptr;

// Unlike weakly_canonical, this also follows a link whose target is missing, and those that come
// after a missing part. None if the links go round in a circle.
std::optional<std::filesystem::path> FollowAllLinks(const std::filesystem::path& absolute) {
  constexpr int kMostLinks = 40;  // as in Linux
  std::deque<std::filesystem::path> left(absolute.begin(), absolute.end());
  std::filesystem::path reached;
  for (int links = 0; !left.empty();) {
    const std::filesystem::path part = std::move(left.front());
    left.pop_front();
    if (part.empty() || part == ".") continue;
    reached = part == ".." ? reached.parent_path() : reached / part;
    std::error_code no_link;
    const std::filesystem::path target = std::filesystem::read_symlink(reached, no_link);
    if (no_link) continue;
    if (++links > kMostLinks) return std::nullopt;
    reached = reached.parent_path();
    left.insert(left.begin(), target.begin(), target.end());
  }
  return reached;
}

}  // namespace

FileFence::FileFence(std::filesystem::path root, std::string name)
    : root_(std::move(root)), name_(std::move(name)), outer_(std::exchange(current_fence, this)) {}

FileFence::~FileFence() { current_fence = outer_; }

const FileFence* FileFence::Current() { return current_fence; }

absl::StatusOr<std::filesystem::path> FileFence::Resolve(const std::filesystem::path& path) const {
  std::error_code ignored;
  const auto real = FollowAllLinks(std::filesystem::absolute(path, ignored));
  if (real && !root_.empty() && std::ranges::mismatch(root_, *real).in1 == root_.end())
    return *real;
  return absl::PermissionDeniedError(absl::StrCat(path.native(), " leads outside ", name_));
}

absl::StatusOr<int> FileFence::OpenToRead(const std::filesystem::path& path) const {
  ASSIGN_OR_RETURN(const std::filesystem::path real, Resolve(path));
  // A part may have become a link since it was resolved, so each is opened by itself and none is
  // followed. Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const std::filesystem::path inside = real.lexically_relative(root_);
  int descriptor = open(root_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  for (auto part = inside.begin(); descriptor >= 0 && part != inside.end(); ++part) {
    const int mode = std::next(part) == inside.end() ? O_RDONLY | O_NONBLOCK : O_PATH | O_DIRECTORY;
    const int next = openat(descriptor, part->c_str(), mode | O_NOFOLLOW | O_CLOEXEC);
    const int error = errno;
    close(std::exchange(descriptor, next));
    errno = error;
  }
  if (descriptor < 0) return ErrnoError("open", path.native());
  if (struct stat info{}; fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode)) return descriptor;
  close(descriptor);
  return Invalid(path.native(), " is not a regular file");
}

}  // namespace chorus
