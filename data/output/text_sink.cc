#include "data/output/text_sink.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

#include "util/status.h"

namespace chorus {

absl::StatusOr<TextSink> TextSink::Open(const std::filesystem::path& path,
                                        Compression compression) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_WRONLY | O_CREAT | O_TRUNC));
  TextSink sink(std::move(file));
  if (compression == Compression::kNone) return sink;

  sink.compressor_.reset(archive_write_new(), archive_write_free);
  const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                            archive_entry_free);
  archive* out = sink.compressor_.get();
  if (out == nullptr || entry == nullptr) throw std::bad_alloc();
  archive_entry_set_filetype(entry.get(), AE_IFREG);
  const int filter = compression == Compression::kGzip   ? ARCHIVE_FILTER_GZIP
                     : compression == Compression::kZstd ? ARCHIVE_FILTER_ZSTD
                     : compression == Compression::kXz   ? ARCHIVE_FILTER_XZ
                                                         : ARCHIVE_FILTER_BZIP2;
  if (archive_write_add_filter(out, filter) != ARCHIVE_OK) return sink.Failure();
  // No timestamp, so that the same rows give the same bytes, and no padding of the last block.
  if (filter == ARCHIVE_FILTER_GZIP)
    archive_write_set_filter_option(out, "gzip", "timestamp", nullptr);
  archive_write_set_bytes_in_last_block(out, 1);
  if (archive_write_set_format_raw(out) != ARCHIVE_OK ||
      archive_write_open_fd(out, sink.file_.descriptor()) != ARCHIVE_OK ||
      archive_write_header(out, entry.get()) != ARCHIVE_OK) {
    return sink.Failure();
  }
  return sink;
}

absl::Status TextSink::Write(std::string_view text) {
  constexpr size_t kBytesPerWrite = size_t{1} << 18;
  ready_ += text;
  return ready_.size() < kBytesPerWrite ? absl::OkStatus() : Flush();
}

absl::Status TextSink::Flush() {
  const std::string text = std::exchange(ready_, {});
  if (compressor_ == nullptr) return file_.Write(text);
  const la_ssize_t written = archive_write_data(compressor_.get(), text.data(), text.size());
  return written == std::ssize(text) ? absl::OkStatus() : Failure();
}

absl::Status TextSink::Close() {
  RETURN_IF_ERROR(Flush());
  if (compressor_ != nullptr && archive_write_close(compressor_.get()) != ARCHIVE_OK)
    return Failure();
  return file_.Sync();
}

absl::Status TextSink::Failure() const {
  const std::string what = "cannot write " + file_.name();
  const char* cause = archive_error_string(compressor_.get());
  const int error = archive_errno(compressor_.get());
  if (error > 0) return absl::ErrnoToStatus(error, what);
  return absl::InternalError(absl::StrCat(what, ": ", cause != nullptr ? cause : "unknown cause"));
}

}  // namespace chorus
