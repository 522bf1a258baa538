#include "batch/journal/frames.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "util/digest.h"
#include "util/status.h"

namespace chorus::journal {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kReadAheadBytes = size_t{1} << 18;
constexpr uint32_t kMarker = 0x434552FF;  // "\xFFREC", which no UTF-8 text holds

struct Header {
  // A checksum of the other fields, so that a damaged size is never trusted.
  uint32_t Check() const {
    return static_cast<uint32_t>(
        Digest({reinterpret_cast<const char*>(this), offsetof(Header, header_check)}));
  }

  uint32_t marker = kMarker;
  uint32_t payload_size = 0;
  uint32_t payload_check = 0;
  uint32_t header_check = 0;
};

}  // namespace

absl::Status CheckFirstLine(const File& file) {
  constexpr std::string_view kName = "chorus journal ";
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  std::string line(std::min<uint64_t>(size, kFirstLine.size()), ' ');
  RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(line))));
  if (line == kFirstLine) return absl::OkStatus();
  if (line.size() == kFirstLine.size() && line.starts_with(kName)) {
    return Unsupported(file.name(), " is from a later release of chorus, or its start is damaged");
  }
  return Invalid(file.name(), " is not a journal, or its start is damaged");
}

void AppendFrame(std::string_view payload, std::string& bytes) {
  Header header{.payload_size = static_cast<uint32_t>(payload.size()),
                .payload_check = static_cast<uint32_t>(Digest(payload))};
  header.header_check = header.Check();
  bytes.append(reinterpret_cast<const char*>(&header), sizeof(header));
  bytes.append(payload);
}

absl::StatusOr<std::string_view> FrameReader::Peek(size_t size) {
  if (left_.begin < buffer_begin_ || left_.begin + size > buffer_begin_ + buffer_.size()) {
    buffer_begin_ = left_.begin;
    buffer_.resize(std::min(std::max(size, kReadAheadBytes), left_.end - left_.begin));
    RETURN_IF_ERROR(file_.ReadAt(buffer_begin_, std::as_writable_bytes(std::span(buffer_))));
  }
  return std::string_view(buffer_).substr(left_.begin - buffer_begin_, size);
}

absl::StatusOr<std::optional<Frame>> FrameReader::Next() {
  for (; left_.begin + sizeof(Header) <= left_.end; ++left_.begin) {
    ASSIGN_OR_RETURN(std::string_view bytes, Peek(sizeof(Header)));
    Header header;
    std::memcpy(&header, bytes.data(), sizeof(header));
    if (header.marker != kMarker || header.header_check != header.Check()) continue;
    const Extent extent = {left_.begin, left_.begin + sizeof(header) + header.payload_size};
    if (extent.end > left_.end) continue;
    ASSIGN_OR_RETURN(bytes, Peek(extent.end - extent.begin));
    bytes.remove_prefix(sizeof(header));
    if (header.payload_check != static_cast<uint32_t>(Digest(bytes))) continue;
    left_.begin = extent.end;
    return Frame{extent, bytes};
  }
  return std::nullopt;
}

}  // namespace chorus::journal
