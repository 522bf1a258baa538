// The bytes of a file, a pipe or a member of an archive, as they come.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>

#include "util/file.h"

namespace chorus {

class ByteSource {
 public:
  static std::unique_ptr<ByteSource> Of(File file);

  virtual ~ByteSource() = default;

  // How many bytes came, and 0 at the end. None if a pipe has nothing within `wait`.
  virtual absl::StatusOr<std::optional<size_t>> Read(std::span<char> buffer,
                                                     std::chrono::milliseconds wait) = 0;
  // Unknown for a pipe.
  virtual std::optional<double> FractionRead() const = 0;
  // Whether this source decompresses, so that a small file may yield any number of bytes.
  virtual bool inflates() const { return false; }
};

}  // namespace chorus
