// Reads a block of a tensor from a file, however PyTorch laid its values out.
#pragma once

#include <vector>

#include "util/file.h"

namespace chorus {

// One axis of a block, with its strides in bytes.
struct StridedAxis {
  int64_t count = 0;
  int64_t in_file = 0;
  int64_t in_memory = 0;
};

// Reads `lines` of `values` each, with as few calls as their strides allow. `buffer` is scratch.
absl::Status ReadStrided(const File& file, int64_t offset, StridedAxis lines, StridedAxis values,
                         int64_t value_bytes, std::byte* target, std::vector<std::byte>& buffer);

}  // namespace chorus
