// Adds a split to the card of a Hub repository, and leaves its other splits and subsets intact.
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

// File name to content, for kCardFile and kInfosFile if the repository has them.
using RepoTexts = std::map<std::string, std::string>;

struct NewSplit {
  DatasetPart part;
  std::optional<int64_t> rows;
  uint64_t bytes = 0;
  std::vector<std::string> columns;
  bool has_more_columns = false;  // `columns` may be incomplete, as before the job runs
  Card card;                      // the card in the local output folder
};

// Returns `texts` updated for an upload that replaces the split's shards among `files`. Fails if
// another split would then be hidden, be mixed up with this one, or no longer load.
absl::StatusOr<RepoTexts> AddSplit(const hub::Listing& files, RepoTexts texts,
                                   const NewSplit& split);

}  // namespace chorus
