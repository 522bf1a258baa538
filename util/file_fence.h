// Keeps the readers of a folder that someone else has written from being led out of it.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace chorus {

// While one lives, this thread's File::OpenToRead opens only regular files that lie under `root`
// once all links are followed, so no reader has to check the names that it finds in other files.
// A path that leads outside looks the same whatever is there: PathExists holds, IsDirectory does
// not, and opening it gives one error.
class FileFence {
 public:
  // `root` is canonical. Errors call it `name`.
  FileFence(std::filesystem::path root, std::string name);
  FileFence(const FileFence&) = delete;
  FileFence& operator=(const FileFence&) = delete;
  ~FileFence();

  // This thread's, or null.
  static const FileFence* Current();

  // Where `path` leads, which need not exist. An error if that is outside.
  absl::StatusOr<std::filesystem::path> Resolve(const std::filesystem::path& path) const;
  // Gives a descriptor, which the caller closes.
  absl::StatusOr<int> OpenToRead(const std::filesystem::path& path) const;

 private:
  std::filesystem::path root_;
  std::string name_;
  const FileFence* outer_;
};

}  // namespace chorus
