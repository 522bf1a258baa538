#include "models/torch/zip.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include "absl/strings/match.h"
#include "util/status.h"
#include "util/utf8_locale.h"

namespace chorus {
namespace {

// Shows libarchive a part of a file as a whole one.
struct ZipWindow {
  static la_ssize_t Read(archive*, void* data, const void** block) {
    auto& self = *static_cast<ZipWindow*>(data);
    const int64_t count =
        std::clamp<int64_t>(self.bytes.size() - self.position, 0, std::ssize(self.buffer));
    self.status.Update(
        self.file.ReadAt(self.bytes.begin + self.position, std::span(self.buffer).first(count)));
    self.position += count;
    *block = self.buffer.data();
    return self.status.ok() ? count : ARCHIVE_FATAL;
  }

  static la_int64_t Seek(archive*, void* data, la_int64_t offset, int whence) {
    auto& self = *static_cast<ZipWindow*>(data);
    const int64_t size = self.bytes.size();
    const int64_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? self.position : size;
    if (offset < -origin || offset > size - origin) return ARCHIVE_FATAL;
    return self.position = origin + offset;
  }

  static la_int64_t Skip(archive*, void* data, la_int64_t count) {
    auto& self = *static_cast<ZipWindow*>(data);
    count = std::clamp<int64_t>(count, 0, self.bytes.size() - self.position);
    self.position += count;
    return count;
  }

  const File& file;
  Range bytes;
  int64_t position = 0;
  absl::Status status;
  // Small, as most of what follows a header is weights that this rank may not need.
  std::array<std::byte, 512> buffer{};
};

absl::Status DamagedZip(archive* reader) {
  const char* cause = archive_error_string(reader);
  return Invalid("its ZIP archive is damaged", cause != nullptr ? ": " : "",
                 absl::NullSafeStringView(cause));
}

}  // namespace

absl::StatusOr<std::string> ReadBytes(const File& file, Range bytes) {
  std::string content(bytes.size(), '\0');
  RETURN_IF_ERROR(file.ReadAt(bytes.begin, std::as_writable_bytes(std::span(content))));
  return content;
}

absl::StatusOr<ZipArchive> ZipArchive::Open(const File& file, Range bytes) {
  ZipWindow window{.file = file, .bytes = bytes};
  const std::unique_ptr<archive, decltype(&archive_read_free)> owner(archive_read_new(),
                                                                     archive_read_free);
  archive* reader = owner.get();
  // Only the directory at the end has the members' sizes.
  archive_read_support_format_zip_seekable(reader);
  archive_read_set_seek_callback(reader, ZipWindow::Seek);
  if (archive_read_open2(reader, &window, nullptr, ZipWindow::Read, ZipWindow::Skip, nullptr) !=
      ARCHIVE_OK) {
    RETURN_IF_ERROR(window.status);
    return Invalid("it is truncated, or torch.save did not write it");
  }
  const Utf8Locale locale;
  ZipArchive zip(file);
  for (archive_entry* entry = nullptr;;) {
    const int result = archive_read_next_header(reader, &entry);
    RETURN_IF_ERROR(window.status);
    if (result == ARCHIVE_EOF) return zip;
    if (result < ARCHIVE_WARN) return DamagedZip(reader);
    const std::string_view name = absl::NullSafeStringView(archive_entry_pathname(entry));
    std::optional<Range>& place = zip.members_[std::string(name.substr(name.find('/') + 1))];
    // The format's name is all that libarchive tells of a member's compression.
    if (!absl::StrContains(archive_format_name(reader), "(uncompressed)") ||
        archive_entry_is_encrypted(entry) != 0) {
      continue;
    }
    // It has consumed the header, and so stands at the data.
    const int64_t start = archive_filter_bytes(reader, 0);
    const int64_t size = archive_entry_size(entry);
    if (start < 0 || size < 0 || size > bytes.size() - start) return DamagedZip(reader);
    place = Range{start, start + size} + bytes.begin;
  }
}

absl::StatusOr<Range> ZipArchive::Locate(std::string_view name) const {
  const auto found = members_.find(name);
  if (found == members_.end()) return Invalid("its ZIP archive has no ", name);
  const std::optional<Range>& place = found->second;
  if (!place) return Unsupported("its ", name, " is compressed");
  return *place;
}

absl::StatusOr<std::string> ZipArchive::Read(std::string_view name, int64_t max_bytes) const {
  ASSIGN_OR_RETURN(const Range bytes, Locate(name));
  if (bytes.size() > max_bytes) return Invalid("its ", name, " is over ", max_bytes, " bytes");
  return ReadBytes(*file_, bytes);
}

}  // namespace chorus
