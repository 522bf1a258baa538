// What the name of a file says about its format.
#pragma once

#include <filesystem>
#include <string>

#include "absl/strings/ascii.h"

namespace chorus {

// kText has a prompt or a JSON object on each line. kJson is JSON Lines or one JSON document.
// Journals store these by number, so don't reorder them.
enum class FileFormat { kUnknown, kText, kJson, kCsv, kTsv, kParquet, kArrow };

// In lower case, with its dot.
inline std::string Extension(const std::filesystem::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

enum class Compression { kNone, kGzip, kZstd, kXz, kBzip2, kZip };

inline Compression CompressionByName(const std::filesystem::path& path) {
  const std::string extension = Extension(path);
  if (extension == ".gz") return Compression::kGzip;
  if (extension == ".zst" || extension == ".zstd") return Compression::kZstd;
  if (extension == ".xz") return Compression::kXz;
  if (extension == ".bz2") return Compression::kBzip2;
  return extension == ".zip" ? Compression::kZip : Compression::kNone;
}

inline bool HasCompressedName(const std::filesystem::path& path) {
  return CompressionByName(path) != Compression::kNone;
}

// The last component of a path, so that local folders aren't published. Keeps a trailing slash.
inline std::string BaseName(const std::string& path) {
  const size_t last = path.find_last_not_of('/');
  return last == std::string::npos ? path : path.substr(path.rfind('/', last) + 1);
}

// For a compressed file, this is the format of its content.
inline FileFormat FormatByName(const std::filesystem::path& path) {
  const std::string extension = Extension(HasCompressedName(path) ? path.stem() : path);
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json")
    return FileFormat::kJson;
  if (extension == ".csv") return FileFormat::kCsv;
  if (extension == ".tsv" || extension == ".tab") return FileFormat::kTsv;
  if (extension == ".parquet" || extension == ".pq") return FileFormat::kParquet;
  if (extension == ".arrow" || extension == ".feather") return FileFormat::kArrow;
  return extension == ".txt" ? FileFormat::kText : FileFormat::kUnknown;
}

}  // namespace chorus
