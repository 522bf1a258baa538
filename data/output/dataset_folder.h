// Where a dataset folder has its shards, and whether chorus wrote it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "data/options.h"
#include "data/output_files.h"

namespace chorus {

inline constexpr char kCardFile[] = "README.md";

// One split of one subset. Its files have the names that push_to_hub of `datasets` gives them.
struct DatasetPart {
  DatasetPart() = default;
  // An empty name stands for the default, as with --subset and --split.
  DatasetPart(const std::string& subset_name, const std::string& split_name);

  // The split that the shard at `path` (relative to the dataset) belongs to. None for other files.
  static std::optional<DatasetPart> OfShard(std::string_view path);

  // Refuses names that `datasets` rejects, and any that would lead out of the folder.
  absl::Status Check() const;
  std::string folder() const { return subset == "default" ? "data" : subset; }
  // What the paths of its files start with.
  std::string prefix() const { return folder() + "/" + split + "-"; }
  std::string ShardPath(size_t shard, size_t shards) const;

  auto operator<=>(const DatasetPart&) const = default;

  std::string subset = "default";
  std::string split = "train";
};

// Sorted paths relative to `folder`.
std::vector<std::string> ListShards(const std::filesystem::path& folder);
// Options for reading a finished output back, whether it is a file or a folder with one split.
InputOptions OutputAsInput(const std::filesystem::path& output);
// Empty if it has no rows.
absl::StatusOr<std::vector<std::string>> ColumnsOfShard(const std::filesystem::path& shard);

// An entry of `folder` that is not a card, a shard or a temporary file of either. Empty if none.
std::string FindForeignEntry(const std::filesystem::path& folder);
// Refuses a folder that holds anything chorus didn't write, even with --overwrite.
absl::Status CheckFolderIsOurs(const OutputFiles& files);

}  // namespace chorus
