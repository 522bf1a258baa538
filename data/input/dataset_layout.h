// Chooses the files of one subset and split of a dataset, by the rules of the `datasets` library.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "util/console.h"

namespace chorus {

// Where Spark and Hadoop leave the files of tasks that failed or are still running.
inline constexpr std::string_view kUncommittedFolder = "_temporary";

struct DatasetChoice {
  std::string subset;  // empty: the default one
  std::string split;   // empty: train
};

using ReadDatasetFile = absl::FunctionRef<absl::StatusOr<std::string>(const std::string& name)>;

// `names` are all the dataset's files, sorted, as paths from its top folder.
absl::StatusOr<std::vector<std::string>> ChooseDataFiles(const std::vector<std::string>& names,
                                                         const DatasetChoice& choice,
                                                         ReadDatasetFile read, Console& console);

// Judges by name. READMEs, metadata and hidden files are not data files.
bool IsDataFile(const std::string& name);

// Drops files in any but the commonest format, as they are usually notes or copies.
void KeepCommonestFormat(std::vector<std::string>& files, Console& console);

}  // namespace chorus
