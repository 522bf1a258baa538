#include "data/output_files.h"

#include <fcntl.h>

#include <algorithm>

#include "data/file_names.h"
#include "data/output/dataset_folder.h"
#include "data/tables/tables.h"
#include "util/digest.h"
#include "util/file.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {

namespace fs = std::filesystem;

namespace {

// File names are limited to 255 bytes, and the working files add suffixes to the output's name.
constexpr size_t kLongestName = 230;

OutputFormat FormatOfOutput(const std::string& name) {
  if (name.ends_with('/') || IsDirectory(name)) return OutputFormat::kDataset;
  const bool is_text =
      FormatByName(name) >= FileFormat::kJson && FormatByName(name) <= FileFormat::kTsv;
  if (HasCompressedName(name) && (!is_text || CompressionByName(name) == Compression::kZip))
    return OutputFormat::kUnknown;
  switch (FormatByName(name)) {
    case FileFormat::kJson:
      return OutputFormat::kJsonLines;
    case FileFormat::kCsv:
      return OutputFormat::kCsv;
    case FileFormat::kTsv:
      return OutputFormat::kTsv;
    case FileFormat::kParquet:
      return OutputFormat::kParquet;
    default:
      break;
  }
  // The dot in "qwen2.5-answers" starts no extension.
  const std::string extension = Extension(name);
  const bool has_extension =
      extension.size() > 1 && absl::ascii_isalpha(extension[1]) &&
      std::all_of(extension.begin() + 1, extension.end(), absl::ascii_isalnum);
  return has_extension ? OutputFormat::kUnknown : OutputFormat::kDataset;
}

}  // namespace

OutputFiles::OutputFiles(const std::string& given)
    : name(given.substr(0, given.find_last_not_of('/') + 1)),
      format(FormatOfOutput(given)),
      compression(format == OutputFormat::kDataset ? Compression::kNone : CompressionByName(name)),
      output(name),
      record(name + ".run.json") {
  std::error_code error;
  if (fs::is_symlink(name, error) && PathExists(name)) output = fs::canonical(name, error);
  partial = output.string() + ".partial";
  draft = output.string() + ".draft";
  old_folder = output.string() + ".draft.old";
  replaced = output.string() + ".replaced";
  journal = output.string() + ".journal";
  lock = output.string() + ".journal.lock";
}

absl::Status OutputFiles::Prepare(const std::string& input_path) const {
  const fs::path last = fs::path(name).filename();
  if (format == OutputFormat::kUnknown || last.empty() || last == "." || last == "..") {
    return Unsupported(
        "OUTPUT is ", name,
        "; give a name that ends in .parquet, or in .jsonl, .csv or .tsv with or without "
        ".gz, .zst, .xz or .bz2, one that ends in / for a dataset folder, or -");
  }
  if (output.filename().native().size() > kLongestName)
    return Invalid("OUTPUT's name is longer than the limit of ", kLongestName, " bytes");
  // A job must not find out only at its end that the Arrow module is missing.
  if (format == OutputFormat::kParquet || format == OutputFormat::kDataset)
    RETURN_IF_ERROR(LoadTables().status());
  std::error_code error;
  for (const fs::path& written : All()) {
    if (fs::equivalent(written, input_path == "-" ? "/dev/stdin" : input_path, error)) {
      return Invalid(written.string(), " is both the input and the output");
    }
  }
  if (format == OutputFormat::kDataset && HasOutput()) {
    RETURN_IF_ERROR(CheckFolderIsOurs(*this));
    if (!input_path.empty() && LiesIn(input_path, output)) {
      return Invalid("the input is inside the output, ", name);
    }
  }
  // If this fails, opening the file says why.
  if (output.has_parent_path()) fs::create_directories(output.parent_path(), error);
  return absl::OkStatus();
}

absl::Status OutputFiles::CheckVacant() const {
  if (HasOutput()) return Invalid(name, " exists; give --overwrite to replace it");
  for (const fs::path& unfinished : {journal, partial}) {
    std::error_code error;
    if (fs::file_size(unfinished, error) > 0 && !error) {
      return Invalid(unfinished.string(),
                     " holds the finished rows of a job that stopped early; move it away, or give "
                     "--overwrite to drop them");
    }
  }
  // The job would overwrite these paths, and whatever is there may be the user's.
  const bool is_record = ReadJsonObject(record).value_or(Json()).contains("format_version");
  const bool is_folder = format == OutputFormat::kDataset;
  for (const fs::path& other :
       {draft, is_folder ? old_folder : fs::path(), is_record ? fs::path() : record}) {
    if (PathExists(other))
      return Invalid(other.string(), " is in the way; move it, or give --overwrite to replace it");
  }
  return absl::OkStatus();
}

bool OutputFiles::HasOutput() const {
  std::error_code error;
  return PathExists(output) && !(IsDirectory(output) && fs::is_empty(output, error));
}

bool IsWorkingFile(std::string_view name) {
  return std::ranges::any_of(std::to_array({".partial", ".draft", ".journal", ".journal.lock",
                                            ".journal.new", ".replaced", ".run.json"}),
                             [&](std::string_view ending) { return name.ends_with(ending); });
}

fs::path ScratchFolderFor(const std::string& output) {
  return IsFileOutput(output) ? RealPath(OutputFiles(output).output).parent_path() : fs::path();
}

absl::StatusOr<std::string> DigestOutput(const fs::path& path) {
  if (!IsDirectory(path)) return DigestFile(path);
  ContentDigest all;
  for (const std::string& shard : ListShards(path)) {
    ASSIGN_OR_RETURN(const std::string digest, DigestFile(path / shard));
    all.Add(digest);
  }
  return all.text();
}

bool IsFileOutput(const std::string& name) {
  std::error_code error;
  return !IsStandardOutput(name) && !fs::is_other(name, error);
}

absl::Status RenameDurably(const fs::path& from, const fs::path& to) {
  if (rename(from.c_str(), to.c_str()) != 0) return ErrnoError("write", to.native());
  return SyncName(to);
}

absl::Status SyncName(const fs::path& path) {
  // A folder may be writable and not readable.
  absl::StatusOr<File> folder =
      File::Open(path.has_parent_path() ? path.parent_path() : ".", O_RDONLY);
  return folder.ok() ? folder->Sync() : absl::OkStatus();
}

}  // namespace chorus
