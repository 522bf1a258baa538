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
  // Whether a small file may give any amount.
  virtual bool inflates() const { return false; }
};

}  // namespace chorus
