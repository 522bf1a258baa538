// Streams the text of a file or a pipe as UTF-8, decompressing gzip or zstd.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "data/input/text/byte_source.h"
#include "data/input/text/decompressor.h"
#include "util/file.h"
#include "util/text_decoder.h"
#include "util/utf8.h"

namespace chorus {

// A small compressed file could otherwise keep us reading for hours.
inline constexpr uint64_t kMaxInflatedBytesPerRow = uint64_t{128} << 20;

class TextStream {
 public:
  // `name` is for messages, and `encoding` is as TextDecoder takes it.
  TextStream(std::unique_ptr<ByteSource> source, std::string name, std::string encoding);

  // The buffered text that is not yet consumed. It is not validated as UTF-8.
  std::string_view text() const { return std::string_view(text_).substr(start_); }
  void Consume(size_t bytes) { start_ += bytes; }
  // Nothing more will come.
  bool at_end() const { return at_end_; }
  // Reads on. False if a pipe has nothing within `wait`.
  absl::StatusOr<bool> Fill(std::chrono::milliseconds wait);
  // Reads until text() has that many bytes or the stream ends, however long that takes.
  absl::Status FillTo(size_t bytes);

  // Call after each row, to restart the count for kMaxInflatedBytesPerRow.
  void FinishRow() { bytes_since_row_ = 0; }

  // How much of a regular file has been consumed.
  std::optional<double> FractionRead() const;
  const std::string& name() const { return name_; }
  const std::string& encoding() const { return decoder_.encoding(); }

 private:
  absl::StatusOr<bool> ReadRaw(std::chrono::milliseconds wait);
  absl::Status Decode(std::string_view bytes);

  std::unique_ptr<ByteSource> source_;
  std::string name_;

  std::string raw_;
  size_t raw_start_ = 0;
  bool raw_ended_ = false;
  bool sniffed_ = false;
  std::unique_ptr<Decompressor> decompressor_;
  bool drained_ = true;  // the decompressor has no pending output
  TextDecoder decoder_;
  std::string text_;
  size_t start_ = 0;
  bool at_end_ = false;

  uint64_t bytes_read_ = 0;
  uint64_t bytes_decoded_ = 0;
  uint64_t bytes_since_row_ = 0;
};

}  // namespace chorus
