// What the name of a file says about its format.
#pragma once

#include <filesystem>
#include <string>

#include "absl/strings/ascii.h"

namespace chorus {

// kText is a prompt or a JSON object on each line, and kJson that or one JSON document. Journals
// store these by number.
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

// A path without the folders above it, which are nobody else's business. A slash at its end stays.
inline std::string BaseName(const std::string& path) {
  const size_t last = path.find_last_not_of('/');
  return last == std::string::npos ? path : path.substr(path.rfind('/', last) + 1);
}

// Of what is inside, if the file is compressed.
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
