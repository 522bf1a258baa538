#include "hub/listing.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus::hub {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;
constexpr size_t kMaxPathBytes = 1024;
constexpr int kCacheFormat = 1;

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

bool IsStars(std::string_view text) {
  return !text.empty() && text.find_first_not_of('*') == text.npos;
}

// Empty if the member is missing or no string.
std::string TextOf(const Json& object, std::string_view key) {
  const Json* member = FindMember(object, key);
  return member != nullptr && member->is_string() ? member->get<std::string>() : "";
}

absl::Status AddFile(const std::string& path, const Json& entry, RepoFile file, Listing& listing) {
  if (!IsSafePath(path)) return absl::OkStatus();
  const Json* size = FindMember(entry, "size");
  if (size == nullptr || !size->is_number_unsigned()) return Invalid(path, " has no valid size");
  file.size = size->get<uint64_t>();
  if (!IsHex(file.etag(), file.sha256.empty() ? kSha1Digits : kSha256Digits) &&
      !IsStars(file.etag())) {
    return Invalid(path, " has no valid checksum");
  }
  listing[path] = std::move(file);
  return absl::OkStatus();
}

}  // namespace

bool IsCommitHash(std::string_view text) { return IsHex(text, kSha1Digits); }

bool IsSafePath(std::string_view path) {
  if (path.size() > kMaxPathBytes || std::ranges::any_of(path, absl::ascii_iscntrl)) return false;
  for (const std::string_view part : absl::StrSplit(path, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return true;
}

absl::StatusOr<std::string> ParseCommit(std::string_view json) {
  ASSIGN_OR_RETURN(const Json answer, ParseJson(json));
  std::string commit = TextOf(answer, "sha");
  if (!IsCommitHash(commit)) return Invalid("it names no valid commit");
  return commit;
}

absl::StatusOr<Listing> ParseTreePage(std::string_view json) {
  ASSIGN_OR_RETURN(const Json page, ParseJson(json));
  if (!page.is_array()) return Invalid("it is not a list of files");
  Listing listing;
  for (const Json& entry : page) {
    if (TextOf(entry, "type") != "file") continue;
    const Json* lfs = FindMember(entry, "lfs");
    RepoFile file{.git_id = TextOf(entry, "oid"),
                  .sha256 = lfs != nullptr ? TextOf(*lfs, "oid") : "",
                  .xet_hash = TextOf(entry, "xetHash")};
    RETURN_IF_ERROR(AddFile(TextOf(entry, "path"), entry, std::move(file), listing));
  }
  return listing;
}

absl::StatusOr<Listing> ParseCachedListing(std::string_view json) {
  ASSIGN_OR_RETURN(const Json tree, ParseJson(json));
  const Json* format = FindMember(tree, "format_version");
  const Json* files = FindMember(tree, "files");
  if (format == nullptr || *format != kCacheFormat || files == nullptr || !files->is_object()) {
    return Invalid("it is not a list of files");
  }
  Listing listing;
  for (const auto& [path, entry] : files->items()) {
    RepoFile file{.git_id = TextOf(entry, "blob_id"),
                  .sha256 = TextOf(entry, "lfs_sha256"),
                  .xet_hash = TextOf(entry, "xet_hash")};
    RETURN_IF_ERROR(AddFile(path, entry, std::move(file), listing));
  }
  return listing;
}

std::string FormatCachedListing(const Listing& listing) {
  // Joined as text, because adding n keys to a Json object takes quadratic time.
  std::string text = absl::StrCat("{\"format_version\": ", kCacheFormat, ", \"files\": {");
  std::string_view separator = "\n ";
  for (const auto& [path, file] : listing) {
    Json entry = {{"size", file.size}, {"blob_id", file.git_id}};
    if (!file.sha256.empty()) {
      entry["lfs_sha256"] = file.sha256;
      entry["lfs_size"] = file.size;
    }
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
    absl::StrAppend(&text, separator, QuoteJson(path), ": ", DumpJson(entry));
    separator = ",\n ";
  }
  return text + "\n}}\n";
}

}  // namespace chorus::hub
