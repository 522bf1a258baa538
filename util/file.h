// Files whose every error names the path and the cause.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace chorus {

// The limit for files that are read whole: configs, tokenizers and templates.
inline constexpr size_t kMaxTextFileBytes = size_t{256} << 20;

// An open file descriptor.
class File {
 public:
  // `flags` are those of open(2).
  static absl::StatusOr<File> Open(const std::filesystem::path& path, int flags);
  // Creates or empties a file that holds what `like` holds, or will take its place. If `like`
  // exists, nobody else may use the new file who may not use that one.
  static absl::StatusOr<File> CreateLike(const std::filesystem::path& path,
                                         const std::filesystem::path& like, int flags);
  static absl::StatusOr<File> OpenToRead(const std::filesystem::path& path);
  // A second handle on an open descriptor, such as standard input.
  static absl::StatusOr<File> Duplicate(int descriptor, std::string name);

  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}
  File& operator=(File&& other) noexcept;
  ~File();

  int descriptor() const { return descriptor_; }
  const std::string& name() const { return name_; }
  void set_name(std::string name) { name_ = std::move(name); }

  absl::StatusOr<uint64_t> Size() const;
  // Returns how many bytes came, and 0 at the end.
  absl::StatusOr<size_t> ReadSome(std::span<char> buffer);
  // Fills all of `buffer`. Safe to call from several threads.
  absl::Status ReadAt(uint64_t offset, std::span<std::byte> buffer) const;
  absl::Status Write(std::string_view bytes);
  // Waits for the disk. Pipes and terminals need nothing.
  absl::Status Sync();

 private:
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}

  int descriptor_;
  std::string name_;
};

// "cannot ACTION NAME: what errno says".
absl::Status ErrnoError(std::string_view action, std::string_view name);

bool PathExists(const std::filesystem::path& path);
bool IsDirectory(const std::filesystem::path& path);
// These three look through links, and the paths need not exist.
std::filesystem::path RealPath(const std::filesystem::path& path);
bool IsSameFile(const std::filesystem::path& one, const std::filesystem::path& other);
bool LiesIn(const std::filesystem::path& path, const std::filesystem::path& folder);

// The whole file as valid UTF-8, or in the encoding that its byte-order mark says.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path);

// Readers see the old content or all of the new.
absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view content);

}  // namespace chorus
