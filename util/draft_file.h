// A file that is written in pieces under another name, and gets its own only when it is whole.
#pragma once

#include <filesystem>
#include <string_view>

#include "util/file.h"

namespace chorus {

// A draft that isn't published is removed.
class DraftFile {
 public:
  explicit DraftFile(std::filesystem::path path);
  DraftFile(const DraftFile&) = delete;
  ~DraftFile();

  // The first error, after which nothing is written.
  const absl::Status& status() const { return file_.status(); }
  void Write(std::string_view bytes);
  absl::Status Publish();

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
  absl::StatusOr<File> file_;
};

}  // namespace chorus
