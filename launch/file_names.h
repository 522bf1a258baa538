// What the name of a file says about its format.
#pragma once

#include <filesystem>
#include <string>

#include "absl/strings/ascii.h"

namespace chorus {

// In lower case, with its dot.
inline std::string Extension(const std::filesystem::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

inline bool HasJsonLinesName(const std::filesystem::path& path) {
  const std::string extension = Extension(path);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

}  // namespace chorus
