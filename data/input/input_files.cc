#include "data/input/input_files.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "data/input/dataset_layout.h"
#include "data/input/logged_tables.h"
#include "data/input/partitions.h"
#include "data/input/text/archive_rows.h"
#include "data/input/text/text_rows.h"
#include "data/output_files.h"
#include "data/path_pattern.h"
#include "data/tables/tables.h"
#include "hub/dataset.h"
#include "models/locate/hub_progress.h"
#include "util/status.h"

namespace chorus {
namespace {

namespace fs = std::filesystem;

// Also bounds the recursion in a loop of symlinks.
constexpr int kMaxFolderDepth = 32;

std::pair<std::string, std::string> SplitRevision(const std::string& path) {
  return absl::StrSplit(path, absl::MaxSplits('@', 1));
}

// Sorted paths relative to `folder`. Omits the job's own output, so that the command can run again.
absl::StatusOr<std::vector<std::string>> ListFiles(const fs::path& folder, int depth,
                                                   const std::string& output) {
  std::error_code error;
  std::set<std::string> own_names;
  for (const fs::path& own : output.empty() ? std::vector<fs::path>() : OutputFiles(output).All())
    own_names.insert(RealPath(own).lexically_relative(RealPath(folder)));
  std::vector<std::string> names;
  for (fs::recursive_directory_iterator
           entry(folder, fs::directory_options::follow_directory_symlink, error),
       end;
       !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().lexically_relative(folder);
    const std::string last = entry->path().filename();
    const bool left_out =
        own_names.contains(name) || last.starts_with('.') || last == kUncommittedFolder;
    if (left_out || entry.depth() >= depth) entry.disable_recursion_pending();
    // A broken symlink is listed, so that opening it reports the missing shard.
    if (!left_out && !IsDirectory(entry->path())) names.push_back(name);
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + folder.string());
  std::ranges::sort(names);
  return names;
}

// The first 10 bytes. Empty for a pipe or a shorter file.
std::string FirstBytes(const File& file) {
  std::string start(10, ' ');
  return file.ReadAt(0, std::as_writable_bytes(std::span(start))).ok() ? start : "";
}

FileFormat FormatByContent(std::string_view start) {
  if (start.starts_with("PAR1\x15")) return FileFormat::kParquet;
  if (start.starts_with("ARROW1") || start.starts_with("\xFF\xFF\xFF\xFF"))
    return FileFormat::kArrow;
  return FileFormat::kUnknown;
}

// Refuses a mix of data files and earlier outputs, whose prompts would be answered twice or instead
// of the data's. `names` are relative to `folder`.
absl::Status RefuseEarlierOutput(const std::string& folder, std::span<const std::string> names) {
  const auto is_output = [&](const std::string& name) {
    for (fs::path part = name; !part.empty(); part = part.parent_path()) {
      if (PathExists(OutputFiles(folder + part.native()).record)) return true;
    }
    return false;
  };
  const auto output = std::ranges::find_if(names, is_output);
  const auto other = std::ranges::find_if_not(names, is_output);
  if (output == names.end() || other == names.end()) return absl::OkStatus();
  return Invalid("the input has both ", folder, *other, " and ", folder, *output,
                 ", which an earlier job wrote; name the files to read, or move the others away");
}

std::string FolderOfGlob(const std::string& glob) {
  return glob.substr(0, glob.rfind('/', glob.find_first_of("*?[")) + 1);
}

}  // namespace

bool IsHubDataset(const std::string& path) {
  const std::string id = SplitRevision(path).first;
  return absl::StrContains(id, '/') && LooksLikeHubId(id) && !PathExists(path) &&
         FormatByName(id) == FileFormat::kUnknown;
}

bool BelongsToInput(const fs::path& path, const std::string& input) {
  if (input.empty()) return false;
  if (IsDirectory(input)) return LiesIn(path, input) && IsDataFile(path.filename());
  if (PathExists(input) || !HasWildcard(input))
    return IsSameFile(path, input == "-" ? "/dev/stdin" : input);
  const std::string folder = FolderOfGlob(input);
  const fs::path start = folder.empty() ? "." : folder;
  return LiesIn(path, start) &&
         MatchesPattern(input.substr(folder.size()),
                        RealPath(path).lexically_relative(RealPath(start)).native());
}

absl::StatusOr<InputFiles> InputFiles::Find(const InputOptions& options, Console& console) {
  InputFiles files(options, console);
  const std::string& path = files.name_ = options.path;
  if (IsHubDataset(path)) {
    RETURN_IF_ERROR(files.FindOnHub());
  } else if (path != "-" && IsDirectory(path)) {
    RETURN_IF_ERROR(files.FindInFolder());
  } else if (!options.subset.empty() || !options.split.empty()) {
    return Invalid("--subset and --split are for a dataset folder or a Hub dataset",
                   path.empty() ? "" : ", which " + path + " is not");
  } else if (path == "-") {
    files.name_ = "standard input";
    files.shards_.push_back({files.name_});
  } else if (HasWildcard(path) && !PathExists(path)) {
    RETURN_IF_ERROR(files.FindByGlob());
  } else if (!path.empty()) {
    files.AddLocal(path);
  }
  files.FindPartitions();
  return files;
}

void InputFiles::FindPartitions() {
  std::vector<std::string> paths;
  paths.reserve(shards_.size());
  for (const Shard& shard : shards_) paths.push_back(shard.name.substr(name_.size()));
  std::vector<std::vector<PartitionValue>> values = ReadPartitions(paths);
  for (size_t i = 0; i < shards_.size(); ++i) shards_[i].partitions = std::move(values[i]);
}

void InputFiles::AddLocal(const std::string& path) {
  std::error_code error;
  const uint64_t bytes = fs::file_size(path, error);
  shards_.push_back({path, error ? 0 : bytes});
}

absl::Status InputFiles::FindOnHub() {
  const auto [id, revision] = SplitRevision(options_.path);
  HubRequest request{.repo_id = id,
                     .revision = options_.commit.empty() ? revision : options_.commit,
                     .token = options_.token};
  ShowHubProgress(request, *console_);
  ASSIGN_OR_RETURN(const std::shared_ptr<hub::Dataset> dataset,
                   Annotate(hub::Dataset::Open(std::move(request)),
                            id + " is no file or folder, and cannot be read as a Hub dataset"));
  name_ = id;
  commit_ = dataset->commit();
  std::vector<std::string> names;
  for (const auto& [name, file] : dataset->listing()) names.push_back(name);
  const auto read = [&](const std::string& name) -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(const fs::path path, dataset->Fetch(name));
    return ReadTextFile(path);
  };
  ASSIGN_OR_RETURN(
      names,
      Annotate(ChooseDataFiles(names, {options_.subset, options_.split}, read, *console_), id));
  RETURN_IF_ERROR(RefuseLoggedTables(id, dataset->listing(), names));
  KeepCommonestFormat(names, *console_);
  for (const std::string& name : names)
    shards_.push_back({absl::StrCat(id, "/", name), dataset->listing().at(name).size});
  download_ = [dataset, skip = id.size() + 1](const Shard& shard) {
    return dataset->Fetch(shard.name.substr(skip));
  };
  return absl::OkStatus();
}

absl::Status InputFiles::FindInFolder() {
  const fs::path folder = options_.path;
  name_ = folder / "";
  ASSIGN_OR_RETURN(std::vector<std::string> names,
                   ListFiles(folder, kMaxFolderDepth, options_.output_path));
  const auto read = [&](const std::string& name) { return ReadTextFile(folder / name); };
  ASSIGN_OR_RETURN(
      names, Annotate(ChooseDataFiles(names, {options_.subset, options_.split}, read, *console_),
                      options_.path));
  RETURN_IF_ERROR(RefuseLoggedTables(folder, names));
  RETURN_IF_ERROR(RefuseEarlierOutput(name_, names));
  KeepCommonestFormat(names, *console_);
  for (const std::string& name : names) AddLocal(name_ + name);
  return absl::OkStatus();
}

absl::Status InputFiles::FindByGlob() {
  const std::string& path = options_.path;
  name_ = FolderOfGlob(path);
  const fs::path folder = name_.empty() ? "." : fs::path(name_).parent_path();
  const std::string pattern = path.substr(name_.size());
  const int depth = absl::StrContains(pattern, "**")
                        ? kMaxFolderDepth
                        : static_cast<int>(std::ranges::count(pattern, '/'));
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListFiles(folder, depth, options_.output_path));
  std::erase_if(names, [&](const std::string& name) {
    return !MatchesPattern(pattern, name) || IsWorkingFile(name);
  });
  RETURN_IF_ERROR(RefuseLoggedTables(folder, names));
  RETURN_IF_ERROR(RefuseEarlierOutput(name_, names));
  for (const std::string& name : names) AddLocal(name_ + name);
  return shards_.empty() ? Invalid("no file matches ", path) : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<RowSource>> InputFiles::Open(const Shard& shard) const {
  ASSIGN_OR_RETURN(std::unique_ptr<RowSource> rows, OpenFile(shard));
  return WithPartitions(std::move(rows), shard.partitions);
}

absl::StatusOr<std::unique_ptr<RowSource>> InputFiles::OpenFile(const Shard& shard) const {
  fs::path path = shard.name;
  if (download_) {
    ASSIGN_OR_RETURN(path, download_(shard));
    console_->ClearProgress();
  }
  const bool standard = options_.path == "-";
  ASSIGN_OR_RETURN(File file,
                   standard ? File::Duplicate(STDIN_FILENO, shard.name) : File::OpenToRead(path));
  const std::string start = standard ? "" : FirstBytes(file);
  if (IsArchive(start)) return ReadArchive(path, shard.name, options_, *console_);
  const FileFormat table = FormatByContent(start);
  const FileFormat named =
      options_.format != FileFormat::kUnknown ? options_.format : FormatByName(path);
  const bool named_table = named == FileFormat::kParquet || named == FileFormat::kArrow;
  if (table != FileFormat::kUnknown || (named_table && !HasCompressedName(path))) {
    ASSIGN_OR_RETURN(const Tables* tables, LoadTables());
    const bool parquet = (table != FileFormat::kUnknown ? table : named) == FileFormat::kParquet;
    return parquet ? tables->ReadParquet(path, shard.name) : tables->ReadArrow(path, shard.name);
  }
  return ReadText(TextStream(ByteSource::Of(std::move(file)), shard.name, options_.encoding), path,
                  options_, *console_);
}

}  // namespace chorus
