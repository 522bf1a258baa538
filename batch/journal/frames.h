// A journal's file format: a version line, then frames with checksums of header and payload.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "util/file.h"

namespace chorus::journal {

inline constexpr std::string_view kFirstLine = "chorus journal 1\n";

// Refuses another kind of file, and a later version.
absl::Status CheckFirstLine(const File& file);

void AppendFrame(std::string_view payload, std::string& bytes);

// A range of bytes in a file.
struct Extent {
  uint64_t begin = 0;
  uint64_t end = 0;
};

struct Frame {
  Extent extent;
  std::string_view payload;  // valid until the reader's next call
};

// Skips bytes that aren't a valid frame, so damage loses only the frames that it touches.
class FrameReader {
 public:
  explicit FrameReader(const File& file) : file_(file) {}

  // From now on reads `extent`, and nothing beyond it.
  void Seek(Extent extent) { left_ = extent; }
  // None at the end.
  absl::StatusOr<std::optional<Frame>> Next();

 private:
  absl::StatusOr<std::string_view> Peek(size_t size);

  const File& file_;
  Extent left_;
  std::string buffer_;
  uint64_t buffer_begin_ = 0;
};

}  // namespace chorus::journal
