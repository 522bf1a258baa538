#include "models/torch/strided_read.h"

#include <algorithm>
#include <cstring>

#include "parallel/range.h"
#include "util/status.h"

namespace chorus {

absl::Status ReadStrided(const File& file, int64_t offset, StridedAxis lines, StridedAxis values,
                         int64_t value_bytes, std::byte* target, std::vector<std::byte>& buffer) {
  constexpr int64_t kBufferBytes = 1 << 20;
  if (values.count == 1 || (lines.count > 1 && lines.in_file == value_bytes)) {
    std::swap(lines, values);
  }
  if (values.count > 1 && values.in_file != value_bytes) {
    for (int64_t line = 0; line < lines.count; ++line) {
      for (int64_t value = 0; value < values.count; ++value) {
        std::byte* place = target + line * lines.in_memory + value * values.in_memory;
        RETURN_IF_ERROR(file.ReadAt(offset + line * lines.in_file + value * values.in_file,
                                    std::span(place, value_bytes)));
      }
    }
    return absl::OkStatus();
  }

  const int64_t line_bytes = values.count * value_bytes;
  const int64_t step = lines.in_file == line_bytes ? CeilDiv(kBufferBytes, line_bytes) : 1;
  const int64_t run_bytes = values.in_memory == value_bytes ? line_bytes : value_bytes;
  for (int64_t first = 0; first < lines.count; first += step) {
    const int64_t count = std::min(step, lines.count - first);
    const int64_t from = offset + first * lines.in_file;
    std::byte* to = target + first * lines.in_memory;
    if (run_bytes == line_bytes && (count == 1 || lines.in_memory == line_bytes)) {
      RETURN_IF_ERROR(file.ReadAt(from, std::span(to, count * line_bytes)));
      continue;
    }
    buffer.resize(count * line_bytes);
    RETURN_IF_ERROR(file.ReadAt(from, buffer));
    for (int64_t line = 0; line < count; ++line) {
      for (int64_t run = 0; run * run_bytes < line_bytes; ++run) {
        std::memcpy(to + line * lines.in_memory + run * values.in_memory,
                    &buffer[line * line_bytes + run * run_bytes], run_bytes);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace chorus
