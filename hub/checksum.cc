#include "hub/checksum.h"

#include <openssl/evp.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/strings/escaping.h"
#include "util/status.h"

namespace chorus::hub {

absl::StatusOr<bool> HasContent(const File& content, const RepoFile& expected) {
  ASSIGN_OR_RETURN(const uint64_t size, content.Size());
  if (size != expected.size) return false;

  const bool in_git = expected.sha256.empty();
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  if (!hash || EVP_DigestInit_ex(hash.get(), in_git ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    return absl::InternalError("OpenSSL cannot compute checksums on this machine");
  }
  if (in_git) {
    const std::string header = absl::StrCat("blob ", size);
    EVP_DigestUpdate(hash.get(), header.c_str(), header.size() + 1);  // git hashes the NUL too
  }
  std::vector<std::byte> buffer(std::min<uint64_t>(size, 1 << 20));
  for (uint64_t offset = 0; offset < size; offset += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min<uint64_t>(buffer.size(), size - offset));
    RETURN_IF_ERROR(content.ReadAt(offset, piece));
    EVP_DigestUpdate(hash.get(), piece.data(), piece.size());
  }
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned length = 0;
  EVP_DigestFinal_ex(hash.get(), digest, &length);
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest), length}) == expected.etag();
}

}  // namespace chorus::hub
