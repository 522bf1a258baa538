// Streams the lines of a text file as people save it: any Unicode encoding, any line ending.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/util/file.h"
#include "runtime/util/utf8.h"

namespace chorus {

inline constexpr size_t kMaxLineBytes = size_t{64} << 20;

struct Line {
  int64_t number = 0;     // from 1
  std::string text;       // as UTF-8, but not checked; without its line ending
  bool too_long = false;  // then `text` is empty
};

class LineReader {
 public:
  explicit LineReader(File file);

  // None at the end, or if a pipe has no whole line within `wait`.
  absl::StatusOr<std::optional<Line>> Next(std::chrono::milliseconds wait);
  bool done() const { return at_end_ && start_ == text_.size() && !skipping_; }

  // How much of a regular file the lines so far have taken.
  std::optional<double> FractionRead() const;
  const std::string& name() const { return file_.name(); }

 private:
  absl::Status Fill();

  File file_;
  TextDecoder decoder_;
  std::string text_;
  size_t start_ = 0;    // of the next line
  size_t scanned_ = 0;  // no line ends before this
  bool after_carriage_return_ = false;
  bool skipping_ = false;  // the rest of a line that is too long
  bool at_end_ = false;
  int64_t lines_ = 0;
  uint64_t file_bytes_ = 0;
  uint64_t bytes_read_ = 0;
  uint64_t bytes_decoded_ = 0;
};

}  // namespace chorus
