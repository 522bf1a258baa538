// Reads the text in an xz, bzip2 or zip file, with libarchive.
#pragma once

#include <filesystem>
#include <memory>

#include "data/options.h"
#include "data/row_source.h"
#include "util/console.h"

namespace chorus {

// By a file's first ten bytes. gzip and zstd are not among them: TextStream undoes those, also in
// a pipe, and checks their checksums.
bool IsArchive(std::string_view start);

// The data files of a zip archive are read in their order there. `name` is for messages.
absl::StatusOr<std::unique_ptr<RowSource>> ReadArchive(const std::filesystem::path& path,
                                                       const std::string& name,
                                                       const InputOptions& options,
                                                       Console& console);

}  // namespace chorus
