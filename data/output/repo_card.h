// Enters a split in the card of a Hub repository, and leaves its other splits and subsets as they
// are.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "data/output/card_metadata.h"
#include "data/output/dataset_folder.h"
#include "hub/listing.h"

namespace chorus {

// Where older releases of `datasets` kept what is now the card's dataset_info.
inline constexpr char kInfosFile[] = "dataset_infos.json";

// By name: kCardFile and kInfosFile, if the repository has them.
using RepoTexts = std::map<std::string, std::string>;

struct NewSplit {
  DatasetPart part;
  std::optional<int64_t> rows;
  uint64_t bytes = 0;
  std::vector<std::string> columns;
  bool has_more_columns = false;  // as before the job has run
  Card card;                      // of its own folder
};

// What `texts` must become when the split's shards replace any that `files` has of it. It is an
// error if another split would then be hidden, mixed up with this one, or no longer load.
absl::StatusOr<RepoTexts> AddSplit(const hub::Listing& files, RepoTexts texts,
                                   const NewSplit& split);

}  // namespace chorus
