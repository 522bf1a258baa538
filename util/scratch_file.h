// Bytes that are put aside for a while: in memory while they are few, and then in a file that has
// no name.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "util/file.h"

namespace chorus {

class ScratchFile {
 public:
  // An empty `folder` is the system's, whose files may count as memory.
  explicit ScratchFile(std::filesystem::path folder = {}) : folder_(std::move(folder)) {}

  uint64_t size() const { return size_; }
  absl::Status Append(std::string_view bytes);
  absl::StatusOr<std::string> Read(uint64_t offset, size_t count) const;
  // Gives the disk's room back, where the file system can. Those bytes are not read again.
  void Release(uint64_t offset, uint64_t count) const;

 private:
  std::filesystem::path folder_;
  std::string first_bytes_;
  std::optional<File> file_;
  uint64_t size_ = 0;
};

}  // namespace chorus
