// A text file that is written from start to end, compressed or not.
#pragma once

#include <memory>
#include <string>

#include "data/file_names.h"
#include "util/file.h"

struct archive;  // NOLINT(readability-identifier-naming): libarchive's

namespace chorus {

class TextSink {
 public:
  // `compression` is not zip.
  static absl::StatusOr<TextSink> Open(const std::filesystem::path& path, Compression compression);

  absl::Status Write(std::string_view text);
  // Flushes and fsyncs.
  absl::Status Close();

 private:
  explicit TextSink(File file) : file_(std::move(file)) {}

  absl::Status Flush();
  absl::Status Failure() const;

  File file_;
  std::shared_ptr<archive> compressor_;
  std::string ready_;
};

}  // namespace chorus
