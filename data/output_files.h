// The files that belong to an OUTPUT.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "data/file_names.h"

namespace chorus {

// A dataset is a folder, with a card and Parquet shards.
enum class OutputFormat { kUnknown, kJsonLines, kCsv, kTsv, kParquet, kDataset };

struct OutputFiles {
  // If `given` is a symlink, the output and its working files are at its target.
  explicit OutputFiles(const std::string& given);

  // Refuses a name that we cannot write, or that is the input's. Makes the output's folder.
  absl::Status Prepare(const std::string& input_path) const;
  // Refuses an output that exists, and rows that another command or release left unfinished.
  absl::Status CheckVacant() const;
  // Whether the output is uncompressed JSON Lines, which needs no conversion.
  bool is_plain_lines() const {
    return format == OutputFormat::kJsonLines && compression == Compression::kNone;
  }
  std::vector<std::filesystem::path> All() const {
    return {output,   partial, draft, old_folder, journal, journal.string() + ".new",
            replaced, lock,    record};
  }
  // An empty folder is no output.
  bool HasOutput() const;

  std::string name;  // as it was given, less a slash at its end
  OutputFormat format;
  Compression compression;
  std::filesystem::path output;
  std::filesystem::path partial;     // JSON Lines, while they are being written
  std::filesystem::path draft;       // any other format, while it is being written
  std::filesystem::path old_folder;  // the previous dataset, while the draft replaces it
  std::filesystem::path journal;
  std::filesystem::path replaced;  // old results whose input rows were edited
  std::filesystem::path lock;
  std::filesystem::path record;
};

// Whether it is named like one of the files that a job keeps beside its output.
bool IsWorkingFile(std::string_view name);

// The folder for scratch files: the output's, or an empty path if the output is not a file.
std::filesystem::path ScratchFolderFor(const std::string& output);

// Like DigestFile. For a dataset folder only the shards count, so that its card may be edited.
absl::StatusOr<std::string> DigestOutput(const std::filesystem::path& path);

inline bool IsStandardOutput(const std::string& name) {
  return name.empty() || name == "-" || name == "/dev/stdout";
}

// False for standard output, a device or a pipe, which can't be renamed into place or resumed.
bool IsFileOutput(const std::string& name);

// Fsyncs the parent folder, so that the file's directory entry survives a power cut.
absl::Status SyncName(const std::filesystem::path& path);
absl::Status RenameDurably(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace chorus
