#include "data/input/dataset_layout.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "data/file_names.h"
#include "data/path_pattern.h"
#include "util/display.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus {
namespace {

using FileNames = std::vector<std::string>;
using Splits = std::map<std::string, FileNames>;

constexpr std::string_view kDefaultSplit = "train";
// YAML aliases could expand a small card to any number of patterns.
constexpr size_t kMaxCardPatterns = 100'000;

FileNames Within(const FileNames& names, const std::string& folder) {
  FileNames found;
  for (const std::string& name : names) {
    if (MatchesPattern(folder + "/**", name)) found.push_back(name);
  }
  return found;
}

// Empty if the word is not the name of a split.
std::string SplitOfWord(std::string_view word) {
  static const std::map<std::string_view, std::string> kSplitOfWord = {
      {"train", "train"},    {"training", "train"}, {"validation", "validation"},
      {"val", "validation"}, {"dev", "validation"}, {"valid", "validation"},
      {"test", "test"},      {"testing", "test"},   {"eval", "test"},
      {"evaluation", "test"}};
  const auto found = kSplitOfWord.find(word);
  return found != kSplitOfWord.end() ? found->second : "";
}

// Ignores partition folders such as task=pre-training, whose names are column values.
FileNames SplitsNamedIn(std::string_view path) {
  FileNames splits;
  for (const std::string_view name : absl::StrSplit(path, '/')) {
    if (absl::StrContains(name, '=')) continue;
    for (const std::string_view word : absl::StrSplit(name, absl::ByAnyChar("-._ 0123456789"))) {
      const std::string split = SplitOfWord(word);
      if (!split.empty() && std::ranges::count(splits, split) == 0) splits.push_back(split);
    }
  }
  return splits;
}

// Empty unless every file is in a folder such as split=test.
Splits SplitsByPartition(const FileNames& names) {
  Splits splits;
  for (const std::string& name : names) {
    std::string split;
    for (const auto& folder : std::filesystem::path(name).parent_path()) {
      const auto [key, value] =
          std::pair<std::string, std::string>(absl::StrSplit(folder.native(), '='));
      if (split.empty())
        split = key == "split" && SplitOfWord(value).empty() ? value : SplitOfWord(value);
    }
    if (split.empty()) return {};
    splits[split].push_back(name);
  }
  return splits;
}

// From the names of the files below `folder`: data/SPLIT-00000-of-00001.*, else words such as
// "test" in a folder's name, else partitions, else such words in a file's name. Without any, all
// files are the default split.
Splits GuessSplits(const FileNames& names, const std::string& folder) {
  const FileNames files = Within(names, folder);
  std::array<Splits, 5> by_rule;
  for (const std::string& name : files) {
    const std::filesystem::path path = std::filesystem::path(name).lexically_proximate(folder);
    const std::string file = path.filename();
    constexpr std::string_view kDigits = "[0-9][0-9][0-9][0-9][0-9]";
    if (MatchesPattern(absl::StrCat("data/*-", kDigits, "-of-", kDigits, "*"), path.native())) {
      by_rule[0][file.substr(0, file.rfind('-', file.rfind("-of-") - 1))].push_back(name);
    }
    for (const std::string& split : SplitsNamedIn(path.parent_path().native()))
      by_rule[1][split].push_back(name);
    for (const std::string& split : SplitsNamedIn(file)) by_rule[3][split].push_back(name);
    by_rule[4][std::string(kDefaultSplit)].push_back(name);
  }
  by_rule[2] = SplitsByPartition(files);
  const auto* first = std::ranges::find_if_not(by_rule, &Splits::empty);
  return first != by_rule.end() ? *first : Splits();
}

// The YAML between the first two lines of dashes.
std::string FrontMatter(std::string_view card) {
  card = absl::StripLeadingAsciiWhitespace(card);
  const size_t end = card.find("\n---");
  if (!card.starts_with("---") || end == std::string_view::npos) return "";
  return std::string(card.substr(3, end - 3));
}

absl::StatusOr<YAML::Node> ChooseSubset(const YAML::Node& configs, const std::string& subset) {
  FileNames all;
  for (const YAML::Node& config : configs) {
    const std::string& name = all.emplace_back(config["config_name"].as<std::string>("default"));
    if (subset.empty()
            ? configs.size() == 1 || name == "default" || config["default"].as<bool>(false)
            : name == subset) {
      return config;
    }
  }
  return Invalid(subset.empty() ? "it has no default subset" : "it has no subset " + subset,
                 "; give --subset with one of ", absl::StrJoin(all, ", "));
}

std::vector<YAML::Node> AsNodes(const YAML::Node& node) {
  if (!node.IsSequence()) return {node};
  return {node.begin(), node.end()};
}

// Refuses the options of `datasets`' readers that change a file's rows. Each is listed with the one
// value that matches what chorus does, if any.
absl::Status RefuseReaderSettings(const YAML::Node& config) {
  constexpr auto kSettings =
      std::to_array<std::pair<const char*, std::string_view>>({{"field", ""},
                                                               {"sample_by", "line"},
                                                               {"keep_linebreaks", "false"},
                                                               {"column_names", ""},
                                                               {"names", ""},
                                                               {"header", "infer"},
                                                               {"index_col", ""},
                                                               {"usecols", ""},
                                                               {"skiprows", ""},
                                                               {"skipfooter", "0"},
                                                               {"nrows", ""},
                                                               {"comment", ""},
                                                               {"quotechar", "\""},
                                                               {"quoting", "0"},
                                                               {"escapechar", ""},
                                                               {"doublequote", "true"},
                                                               {"lineterminator", ""},
                                                               {"columns", ""},
                                                               {"filters", ""}});
  for (const auto& [key, usual] : kSettings) {
    const YAML::Node value = config[key];
    if (!value || value.IsNull() || (value.IsScalar() && value.Scalar() == usual)) continue;
    return Unsupported("its README.md sets ", key, ", which chorus cannot follow; load it with ",
                       "`datasets` and save it as Parquet, or name its files as INPUT");
  }
  for (const char* key : {"sep", "delimiter"}) {
    const auto separator = config[key].as<std::string>(",");
    if (separator.size() != 1 || !absl::StrContains(",;\t|", separator))
      return Unsupported("its README.md sets a ", key, " that is no comma, semicolon, tab or bar");
  }
  return absl::OkStatus();
}

// A missing file is an error only in the `wanted` split, as the other splits may not have been
// downloaded.
absl::StatusOr<Splits> SplitsOfSubset(const YAML::Node& config, const FileNames& names,
                                      const std::string& wanted) {
  RETURN_IF_ERROR(RefuseReaderSettings(config));
  const auto folder = config["data_dir"].as<std::string>(".");
  if (!config["data_files"]) return GuessSplits(names, folder);
  Splits splits;
  size_t patterns = 0;
  for (const YAML::Node& entry : AsNodes(config["data_files"])) {
    const std::string split =
        entry.IsMap() ? entry["split"].as<std::string>() : std::string(kDefaultSplit);
    FileNames& files = splits[split];
    for (const YAML::Node& path : AsNodes(entry.IsMap() ? entry["path"] : entry)) {
      if (++patterns > kMaxCardPatterns) return Invalid("its README.md lists too many files");
      const std::string pattern = folder + "/" + path.as<std::string>();
      const std::string name = std::filesystem::path(pattern).lexically_normal();
      const size_t before = files.size();
      if (HasWildcard(pattern)) {
        std::ranges::copy_if(names, std::back_inserter(files), [&](const std::string& file) {
          return MatchesPattern(pattern, file);
        });
      } else if (std::ranges::binary_search(names, name)) {
        files.push_back(name);
      }
      if (files.size() == before && split == wanted) {
        return Invalid("its README.md lists ", name,
                       ", which is missing or in a format that chorus doesn't read");
      }
    }
  }
  return splits;
}

// None if the card has no `configs` to assign files to splits.
absl::StatusOr<std::optional<Splits>> SplitsFromCard(const std::string& card,
                                                     const FileNames& names,
                                                     const DatasetChoice& choice) {
  try {
    const YAML::Node top = YAML::Load(FrontMatter(card));
    if (!top.IsMap() || !top["configs"] || !top["configs"].IsSequence() ||
        top["configs"].size() == 0 || !top["configs"][0].IsMap()) {
      return std::nullopt;
    }
    ASSIGN_OR_RETURN(const YAML::Node config, ChooseSubset(top["configs"], choice.subset));
    return SplitsOfSubset(config, names,
                          choice.split.empty() ? std::string(kDefaultSplit) : choice.split);
  } catch (const YAML::Exception& error) {
    return Invalid("README.md: ", error.what());
  }
}

// The shards that save_to_disk listed in state.json. The folder may also hold cache files.
absl::StatusOr<FileNames> SavedFiles(const FileNames& names, const std::string& folder,
                                     ReadDatasetFile read) {
  ASSIGN_OR_RETURN(const std::string text, read(folder + "state.json"));
  ASSIGN_OR_RETURN(const Json state, Annotate(ParseJson(text), folder + "state.json"));
  const Json* list = FindMember(state, "_data_files");
  if (list == nullptr) return Invalid(folder, "state.json lists no files");
  FileNames files;
  for (const Json& entry : *list) {
    const Json* name = FindMember(entry, "filename");
    files.push_back(folder +
                    (name != nullptr && name->is_string() ? name->get<std::string>() : ""));
    if (!std::ranges::binary_search(names, files.back()))
      return Invalid(folder, "state.json lists ", files.back(), ", which is missing");
  }
  return files;
}

absl::StatusOr<Splits> FindSplits(const FileNames& names, const DatasetChoice& choice,
                                  ReadDatasetFile read) {
  FileNames data;
  std::ranges::copy_if(names, std::back_inserter(data), IsDataFile);
  const auto has = [&](const std::string& name) { return std::ranges::binary_search(names, name); };
  if (has("README.md")) {
    ASSIGN_OR_RETURN(const std::string card, read("README.md"));
    ASSIGN_OR_RETURN(std::optional<Splits> splits, SplitsFromCard(card, data, choice));
    if (splits) return *std::move(splits);
  }
  const std::string top =
      choice.subset.empty() || choice.subset == "default" ? "" : choice.subset + "/";
  if (!top.empty() && Within(data, top).empty()) return Invalid("it has no subset ", choice.subset);
  Splits splits;
  if (has(top + "state.json") && has(top + "dataset_info.json")) {
    ASSIGN_OR_RETURN(splits[std::string(kDefaultSplit)], SavedFiles(names, top, read));
  } else if (has(top + "dataset_dict.json")) {
    for (const std::string& name : names) {
      if (!MatchesPattern(top + "*/state.json", name)) continue;
      const std::filesystem::path folder = std::filesystem::path(name).parent_path();
      ASSIGN_OR_RETURN(splits[folder.filename()], SavedFiles(names, folder.native() + "/", read));
    }
  } else {
    splits = GuessSplits(data, top.empty() ? "." : choice.subset);
  }
  return splits;
}

}  // namespace

bool IsDataFile(const std::string& name) {
  constexpr auto kNotData = std::to_array<std::string_view>(
      {"config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json",
       "requirements.txt", "LICENSE.txt", "README.txt"});
  const std::filesystem::path path = name;
  const auto is_hidden = [](const std::filesystem::path& part) {
    return part.native().starts_with('.') || part.native().starts_with("__") ||
           part == kUncommittedFolder;
  };
  return (FormatByName(path) != FileFormat::kUnknown || Extension(path) == ".zip") &&
         !name.ends_with(".run.json") &&
         std::ranges::count(kNotData, path.filename().native()) == 0 &&
         std::none_of(path.begin(), path.end(), is_hidden);
}

void KeepCommonestFormat(FileNames& files, Console& console) {
  std::map<FileFormat, size_t> counts;
  for (const std::string& name : files) ++counts[FormatByName(name)];
  const FileFormat kept =
      std::ranges::max_element(counts, {}, [](const auto& entry) {
        // A zip archive beside data files usually holds their images.
        return std::tuple(entry.first != FileFormat::kUnknown, entry.second, entry.first);
      })->first;
  const auto others = std::ranges::stable_partition(
      files, [&](const std::string& name) { return FormatByName(name) == kept; });
  if (others.empty()) return;
  console.Notice(absl::StrCat("leaving out ", Counted(std::ssize(others), "file"),
                              " in another format than ", files[0], ", such as ", others[0]));
  files.erase(others.begin(), others.end());
}

absl::StatusOr<FileNames> ChooseDataFiles(const FileNames& names, const DatasetChoice& choice,
                                          ReadDatasetFile read, Console& console) {
  ASSIGN_OR_RETURN(Splits splits, FindSplits(names, choice, read));
  std::erase_if(splits, [](const auto& split) { return split.second.empty(); });
  if (splits.empty()) {
    return Invalid(
        "it has no Parquet, Arrow, JSON, CSV or text file; chorus runs no loading script");
  }
  const std::string split = choice.split.empty() ? std::string(kDefaultSplit) : choice.split;
  const auto keys = std::views::keys(splits);
  const std::string all = absl::StrJoin(FileNames(keys.begin(), keys.end()), ", ");
  if (!splits.contains(split))
    return Invalid("it has no split ", split, "; give --split with one of ", all);
  FileNames files = std::move(splits[split]);
  const int64_t others = std::ranges::count_if(names, IsDataFile) - std::ssize(files);
  if (choice.split.empty() && others > 0) {
    console.Notice(absl::StrCat("reading the split ", split, " (of ", all, "), which leaves out ",
                                Counted(others, "file"), "; see --split and --subset"));
  }
  return files;
}

}  // namespace chorus
