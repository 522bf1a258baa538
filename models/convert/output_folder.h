// A folder that is written under another name, and gets its own only when it is whole.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "util/file.h"

namespace chorus::convert {

// The work is done in PATH.partial, which the next job clears if this one is killed.
class OutputFolder {
 public:
  // Refuses a `path` that holds anything, unless with `overwrite` all of that is as an earlier
  // conversion left it, and none of the `inputs` is in it.
  static absl::Status Check(const std::filesystem::path& path, bool overwrite,
                            std::span<const std::filesystem::path> inputs);

  static absl::StatusOr<std::unique_ptr<OutputFolder>> Start(const std::filesystem::path& path,
                                                             bool overwrite);

  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  // Where to write. The writer syncs each file.
  std::filesystem::path draft() const;

  // Lists the files, and takes over the modes of what it replaces.
  absl::Status Publish();

 private:
  OutputFolder(std::filesystem::path path, bool overwrite, File lock)
      : path_(std::move(path)), overwrite_(overwrite), lock_(std::move(lock)) {}

  std::filesystem::path path_;
  bool overwrite_;
  File lock_;
};

}  // namespace chorus::convert
