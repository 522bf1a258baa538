#include "data/input/text/text_stream.h"

#include <algorithm>
#include <array>
#include <utility>

#include "util/status.h"

namespace chorus {
namespace {

constexpr size_t kPieceBytes = size_t{1} << 16;

// Refuses known binary formats, which would become garbage prompts if read as text.
absl::Status RefuseBinaryFormat(const std::string& name, std::string_view start) {
  constexpr std::string_view kNeedsFile = "a table that chorus reads only from a plain file";
  constexpr std::string_view kArchive = "an archive that chorus reads only from a plain file";
  constexpr auto kFormats = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"\x1F\x8B", "compressed twice"},
      {"\x28\xB5\x2F\xFD", "compressed twice"},
      {"\xFD\x37zXZ", kArchive},
      {"BZh91AY", kArchive},
      {"PK\x03\x04", kArchive},
      {"\xD0\xCF\x11\xE0", "a spreadsheet; save it as CSV"},
      {"PAR1\x15", kNeedsFile},
      {"ARROW1", kNeedsFile},
      {"\xFF\xFF\xFF\xFF", kNeedsFile},
      {"{\\rtf", "rich text; save it as plain text"},
      {"%PDF-", "a PDF"},
      {"version https://git-lfs.", "a Git LFS pointer; run git lfs pull"},
  });
  for (const auto& [magic, format] : kFormats) {
    if (start.starts_with(magic)) return Unsupported(name, " is ", format);
  }
  constexpr size_t kTarMagicAt = 257;
  if (start.size() > kTarMagicAt && start[kTarMagicAt - 1] == 0 &&
      start.substr(kTarMagicAt).starts_with("ustar")) {
    return Unsupported(name, " is a tar archive; unpack it");
  }
  return absl::OkStatus();
}

}  // namespace

TextStream::TextStream(std::unique_ptr<ByteSource> source, std::string name, std::string encoding)
    : source_(std::move(source)), name_(std::move(name)), decoder_(std::move(encoding)) {}

absl::StatusOr<bool> TextStream::ReadRaw(std::chrono::milliseconds wait) {
  std::array<char, kPieceBytes> buffer;
  ASSIGN_OR_RETURN(const std::optional<size_t> count, source_->Read(buffer, wait));
  if (!count) return false;
  raw_.erase(0, std::exchange(raw_start_, 0));
  raw_.append(buffer.data(), *count);
  raw_ended_ = *count == 0;
  bytes_read_ += *count;
  return true;
}

absl::Status TextStream::Decode(std::string_view bytes) {
  const bool at_start = bytes_decoded_ == 0;
  if (at_start) RETURN_IF_ERROR(RefuseBinaryFormat(name_, bytes));
  if (decompressor_ != nullptr || source_->inflates()) bytes_since_row_ += bytes.size();
  if (bytes_since_row_ > kMaxInflatedBytesPerRow) {
    return Invalid(name_, " decompresses to more than the limit of ", kMaxInflatedBytesPerRow >> 20,
                   " MiB for one row");
  }
  text_.erase(0, std::exchange(start_, 0));
  const size_t before = text_.size();
  decoder_.Append(bytes, text_);
  if (at_end_) decoder_.Finish(text_);
  bytes_decoded_ += text_.size() - before;
  // Probably UTF-16 or UTF-32 with no byte-order mark, where even line endings would be misread.
  if (at_start && text().substr(0, 4).find('\0') != std::string_view::npos) {
    return Invalid(name_, " line 1: it has NUL bytes; if it is text, name its encoding, such as ",
                   "--encoding utf-16le");
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> TextStream::Fill(std::chrono::milliseconds wait) {
  if (!raw_ended_ && (!sniffed_ || (raw_start_ == raw_.size() && drained_))) {
    ASSIGN_OR_RETURN(const bool came, ReadRaw(wait));
    if (!came) return false;
  }
  if (!sniffed_) {
    if (raw_.size() < 4 && !raw_ended_) return true;
    sniffed_ = true;
    decompressor_ = Decompressor::For(raw_);
  }
  std::string_view input = std::string_view(raw_).substr(raw_start_);
  if (decompressor_ == nullptr) {
    raw_start_ = raw_.size();
    at_end_ = raw_ended_;
    RETURN_IF_ERROR(Decode(input));
    return true;
  }

  std::array<char, kPieceBytes> buffer;
  ASSIGN_OR_RETURN(const size_t count,
                   Annotate(decompressor_->Run(input, buffer), "cannot decompress " + name_));
  raw_start_ = raw_.size() - input.size();
  drained_ = count < buffer.size();
  at_end_ = raw_ended_ && input.empty() && drained_;
  if (at_end_ && !decompressor_->whole()) return Invalid(name_, " is cut short");
  RETURN_IF_ERROR(Decode({buffer.data(), count}));
  return true;
}

absl::Status TextStream::FillTo(size_t bytes) {
  while (!at_end_ && text().size() < bytes) RETURN_IF_ERROR(Fill(std::chrono::minutes(1)).status());
  return absl::OkStatus();
}

std::optional<double> TextStream::FractionRead() const {
  const std::optional<double> read = source_->FractionRead();
  if (!read || bytes_decoded_ == 0) return std::nullopt;
  const double consumed = 1 - static_cast<double>(text().size()) / bytes_decoded_;
  return *read * consumed * (bytes_read_ - raw_.size() + raw_start_) / bytes_read_;
}

}  // namespace chorus
