// Finds the uncompressed members of a ZIP archive, which may be a part of a larger file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "parallel/range.h"
#include "util/file.h"

namespace chorus {

absl::StatusOr<std::string> ReadBytes(const File& file, Range bytes);

// Members are named without the archive's top folder. The file must outlive this.
class ZipArchive {
 public:
  // Reads the directory and the members' headers, and skips their data.
  static absl::StatusOr<ZipArchive> Open(const File& file, Range bytes);

  bool Has(std::string_view name) const { return members_.contains(name); }
  // The member's place in the file.
  absl::StatusOr<Range> Locate(std::string_view name) const;
  absl::StatusOr<std::string> Read(std::string_view name, int64_t max_bytes) const;

 private:
  explicit ZipArchive(const File& file) : file_(&file) {}

  const File* file_;
  std::map<std::string, std::optional<Range>, std::less<>> members_;  // none if it is compressed
};

}  // namespace chorus
