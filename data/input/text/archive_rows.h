// Reads the text in an xz, bzip2 or zip file, with libarchive.
#pragma once

#include <filesystem>
#include <memory>

#include "data/options.h"
#include "data/row_source.h"
#include "util/console.h"

namespace chorus {

// Judges by a file's first ten bytes. False for gzip and zstd, which TextStream decompresses
// itself, even from a pipe, and whose checksums it verifies.
bool IsArchive(std::string_view start);

// The data files of a zip archive are read in their order there. `name` is for messages.
absl::StatusOr<std::unique_ptr<RowSource>> ReadArchive(const std::filesystem::path& path,
                                                       const std::string& name,
                                                       const InputOptions& options,
                                                       Console& console);

}  // namespace chorus
