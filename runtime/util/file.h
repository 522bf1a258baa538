// Files whose every error names the path and the cause.
#pragma once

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
  static absl::StatusOr<File> OpenToRead(const std::filesystem::path& path);
  // A second handle on an open descriptor, such as standard input.
  static absl::StatusOr<File> Duplicate(int descriptor, std::string name);

  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}
  File& operator=(File&& other) noexcept;
  ~File();

  int descriptor() const { return descriptor_; }
  const std::string& name() const { return name_; }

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

// The whole file as valid UTF-8, from any encoding that TextDecoder knows.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path);

// Readers see the old content or all of the new.
absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view content);

}  // namespace chorus
