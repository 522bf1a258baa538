// The files that INPUT stands for: one file, a folder, a glob, or a dataset on the Hub.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "data/options.h"
#include "data/row_source.h"
#include "data/tables/tables.h"
#include "util/console.h"

namespace chorus {

// Whether INPUT has the form OWNER/NAME or OWNER/NAME@REVISION, and is not a local path.
bool IsHubDataset(const std::string& path);

// Whether INPUT stands for `path`, or would if that file existed.
bool BelongsToInput(const std::filesystem::path& path, const std::string& input);

class InputFiles {
 public:
  struct Shard {
    std::string name;  // for messages, and its path unless it is on the Hub
    uint64_t bytes = 0;
    std::vector<PartitionValue> partitions;
  };

  static absl::StatusOr<InputFiles> Find(const InputOptions& options, Console& console);

  // What the name of each shard starts with.
  const std::string& name() const { return name_; }
  // Empty unless the files are on the Hub.
  const std::string& commit() const { return commit_; }
  const std::vector<Shard>& shards() const { return shards_; }
  // Whether this column comes from a partition folder's name, and is not one of `wanted_columns`.
  bool IsPartitionColumn(const std::string& name) const {
    return !shards_.empty() && std::ranges::count(options_.wanted_columns, name) == 0 &&
           std::ranges::count(shards_[0].partitions, name, &PartitionValue::name) > 0;
  }
  const InputOptions& options() const { return options_; }
  // Names for use in output rows, which may be published, so without the folders above the input.
  std::string short_name() const { return commit_.empty() ? BaseName(name_) : name_; }
  std::string ShortName(const Shard& shard) const {
    return short_name() + shard.name.substr(name_.size());
  }

  // A Hub shard is downloaded only now, so a few rows of a large dataset cost one download.
  absl::StatusOr<std::unique_ptr<RowSource>> Open(const Shard& shard) const;

 private:
  InputFiles(InputOptions options, Console& console)
      : options_(std::move(options)), console_(&console) {}

  absl::Status FindOnHub();
  absl::Status FindInFolder();
  absl::Status FindByGlob();
  void AddLocal(const std::string& path);
  void FindPartitions();
  absl::StatusOr<std::unique_ptr<RowSource>> OpenFile(const Shard& shard) const;

  InputOptions options_;
  Console* console_;
  std::string name_;
  std::string commit_;
  std::vector<Shard> shards_;
  std::function<absl::StatusOr<std::filesystem::path>(const Shard&)> download_;
};

}  // namespace chorus
