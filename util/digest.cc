#include "util/digest.h"

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <vector>

#include "absl/strings/str_format.h"
#include "util/file.h"
#include "util/status.h"

namespace chorus {

uint64_t Digest(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string HexDigest(uint64_t digest) { return absl::StrFormat("%016x", digest); }

ContentDigest::ContentDigest() : state_(std::make_shared<XXH3_state_t>()) {
  XXH3_64bits_reset(state_.get());
}

void ContentDigest::Add(std::string_view bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  size_ += bytes.size();
}

std::string ContentDigest::text() const {
  return absl::StrCat(size_, ":", HexDigest(XXH3_64bits_digest(state_.get())));
}

absl::StatusOr<std::string> DigestFile(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(File file, File::OpenToRead(path));
  ContentDigest digest;
  std::vector<char> buffer(size_t{1} << 18);
  for (;;) {
    ASSIGN_OR_RETURN(const size_t count, file.ReadSome(buffer));
    if (count == 0) return digest.text();
    digest.Add({buffer.data(), count});
  }
}

}  // namespace chorus
