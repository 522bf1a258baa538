// Streaming decompression of gzip or zstd.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"

namespace chorus {

class Decompressor {
 public:
  // Chooses by a file's first four bytes. Null if it is in neither format.
  static std::unique_ptr<Decompressor> For(std::string_view start);
  virtual ~Decompressor() = default;

  // Takes from the front of `input`, and returns how much of `output` it has filled.
  virtual absl::StatusOr<size_t> Run(std::string_view& input, std::span<char> output) = 0;
  // Whether a compressed stream has just ended. Another may follow, as in concatenated files.
  bool whole() const { return whole_; }

 protected:
  bool whole_ = false;
};

}  // namespace chorus
