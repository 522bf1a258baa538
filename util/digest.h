// Fast hashes (XXH3) that tell accidents apart. Journals store them, so they can never change.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

struct XXH3_state_s;  // NOLINT(readability-identifier-naming): xxHash's

namespace chorus {

uint64_t Digest(std::string_view bytes, uint64_t seed = 0);
std::string HexDigest(uint64_t digest);

// Names a file's content as "SIZE:HASH", from its pieces.
class ContentDigest {
 public:
  ContentDigest();

  void Add(std::string_view bytes);
  std::string text() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
  uint64_t size_ = 0;
};

absl::StatusOr<std::string> DigestFile(const std::filesystem::path& path);

}  // namespace chorus
