#include "launch/input/line_reader.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/util/status.h"

namespace chorus {
namespace {

// Read as text, these would become prompts of noise.
absl::Status RefuseBinaryFormat(const std::string& name, std::string_view start) {
  constexpr auto kFormats = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"\x1F\x8B", "compressed with gzip"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd"},
      {"\xFD\x37zXZ", "compressed with xz"},
      {"PK\x03\x04", "a zip archive or a spreadsheet"},
      {"PAR1\x15", "Parquet"},
      {"ARROW1", "an Arrow file"},
      {"\xFF\xFF\xFF\xFF", "an Arrow file"},
      {"{\\rtf", "rich text"},
  });
  for (const auto& [magic, format] : kFormats) {
    if (start.starts_with(magic)) {
      return Unsupported(name, " is ", format, "; chorus reads JSON Lines and plain text");
    }
  }
  return absl::OkStatus();
}

}  // namespace

LineReader::LineReader(File file) : file_(std::move(file)), file_bytes_(file_.Size().value_or(0)) {}

absl::Status LineReader::Fill() {
  std::array<char, size_t{1} << 16> buffer;
  ASSIGN_OR_RETURN(const size_t count, file_.ReadSome(buffer));
  const std::string_view bytes(buffer.data(), count);
  if (bytes_read_ == 0) RETURN_IF_ERROR(RefuseBinaryFormat(name(), bytes));
  text_.erase(0, start_);
  scanned_ -= std::exchange(start_, 0);
  const size_t before = text_.size();
  decoder_.Append(bytes, text_);
  at_end_ = count == 0;
  if (at_end_) decoder_.Finish(text_);
  bytes_read_ += count;
  bytes_decoded_ += text_.size() - before;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Line>> LineReader::Next(std::chrono::milliseconds wait) {
  for (;;) {
    if (start_ < text_.size() && std::exchange(after_carriage_return_, false) &&
        text_[start_] == '\n') {
      scanned_ = ++start_;
    }
    const auto ends_line = [](char byte) { return byte == '\n' || byte == '\r'; };
    scanned_ = std::find_if(text_.begin() + scanned_, text_.end(), ends_line) - text_.begin();
    if (skipping_ || scanned_ - start_ > kMaxLineBytes) {
      skipping_ = true;
      start_ = scanned_;
    }
    if (done()) return std::nullopt;
    if (scanned_ < text_.size() || at_end_) {
      Line line{++lines_, text_.substr(start_, scanned_ - start_), std::exchange(skipping_, false)};
      if (scanned_ < text_.size()) after_carriage_return_ = text_[scanned_++] == '\r';
      start_ = scanned_;
      return line;
    }
    pollfd readable{.fd = file_.descriptor(), .events = POLLIN};
    if (poll(&readable, 1, static_cast<int>(wait.count())) <= 0) return std::nullopt;
    RETURN_IF_ERROR(Fill());
  }
}

std::optional<double> LineReader::FractionRead() const {
  if (file_bytes_ == 0 || bytes_decoded_ == 0) return std::nullopt;
  const double consumed = 1 - static_cast<double>(text_.size() - start_) / bytes_decoded_;
  return consumed * bytes_read_ / file_bytes_;
}

}  // namespace chorus
