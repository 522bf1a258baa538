#include "data/output/repo_card.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "data/file_names.h"
#include "data/input/dataset_layout.h"
#include "data/output/dataset_card.h"
#include "data/path_pattern.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr std::string_view kUploadElsewhere = "; upload to another repository";

Json AsList(const Json& value) {
  return value.is_array() ? value : value.is_null() ? Json::array() : Json::array({value});
}

std::string SubsetOf(const Json& entry) { return ScalarOf(entry, "config_name", "default"); }

// The item of `list` whose `key` is `name`. It is added if there is none.
Json& ItemNamed(Json& list, const char* key, const std::string& name) {
  const auto found =
      std::ranges::find(list, name, [&](const Json& item) { return ScalarOf(item, key); });
  return found != list.end() ? *found : list.emplace_back(Json{{key, name}});
}

// Turns the splits implied by file names or data_dir into explicit data_files entries. Once the
// card lists one split, `datasets` no longer infers the others.
absl::StatusOr<Json> SpellOutSplits(const hub::Listing& files, const std::string& card,
                                    const Json& config, const DatasetPart& added) {
  std::vector<std::string> names;
  std::set<std::string> splits = {"train", "validation", "test"};
  for (const auto& [name, file] : files) {
    if (!name.starts_with(added.prefix())) names.push_back(name);
    const std::string base = std::filesystem::path(name).filename();
    if (absl::StrContains(base, "-of-")) splits.insert(base.substr(0, base.find('-')));
  }
  std::set<std::string> listed;
  for (const Json& entry : AsList(config.value("data_files", Json())))
    listed.insert(ScalarOf(entry, "split", "train"));
  splits.insert(listed.begin(), listed.end());
  const auto read = [&](const std::string& name) -> absl::StatusOr<std::string> {
    if (name == kCardFile) return card;
    return Invalid(name, " is not read");
  };
  Console silent;
  Json entries = Json::array();
  for (const std::string& split : splits) {
    if (DatasetPart(SubsetOf(config), split) == added) continue;
    const auto found = ChooseDataFiles(names, {SubsetOf(config), split}, read, silent);
    if (!found.ok() && listed.contains(split)) return found.status();
    if (!found.ok()) continue;
    const std::string& first = found->front();
    if (FormatByName(first) != FileFormat::kParquet) {
      return Invalid("its split ", split, " has ", first,
                     ", and `datasets` cannot load that beside Parquet", kUploadElsewhere);
    }
    const std::string prefix = DatasetPart("", split).prefix();
    const bool sharded = std::ranges::all_of(
        *found, [&](const std::string& name) { return name.starts_with(prefix); });
    entries.push_back({{"split", split}, {"path", sharded ? Json(prefix + "*") : Json(*found)}});
  }
  return entries;
}

// The upload replaces every file with the split's prefix, so no other split may use such a file.
absl::Status CheckNothingIsShared(const hub::Listing& files, const Json& configs,
                                  const DatasetPart& added) {
  std::vector<std::string> ours = {added.ShardPath(0, 1)};
  for (const auto& [name, file] : files) {
    if (!name.starts_with(added.prefix())) continue;
    if (name.find('/', added.prefix().size()) != std::string::npos)
      return Invalid("the split ", added.split, " would replace ", name, kUploadElsewhere);
    ours.push_back(name);
  }
  for (const Json& config : configs) {
    for (const Json& entry : AsList(config.value("data_files", Json()))) {
      const DatasetPart other(SubsetOf(config), ScalarOf(entry, "split"));
      if (other == added) continue;
      for (const Json& path : AsList(entry.is_object() ? entry.value("path", Json()) : entry)) {
        const std::string pattern = ScalarText(path);
        // Another subset may gather the files of several on purpose, as with */train-*.
        const bool shares = pattern.starts_with(added.prefix()) ||
                            (other.subset == added.subset &&
                             std::ranges::any_of(ours, [&](const std::string& name) {
                               return MatchesPattern(pattern, name);
                             }));
        if (!shares) continue;
        return Invalid("its split ", other.split, " of ", other.subset, " is ", pattern,
                       ", which overlaps ", added.prefix(),
                       "*; narrow that in its card, or upload ", "to another repository");
      }
    }
  }
  return absl::OkStatus();
}

// Returns how many splits the subset then has.
absl::StatusOr<size_t> AddToConfigs(const hub::Listing& files, const std::string& card,
                                    const DatasetPart& part, Json& configs) {
  configs = AsList(configs);
  if (configs.empty()) {
    Json implied = {{"config_name", "default"}};
    ASSIGN_OR_RETURN(Json entries, SpellOutSplits(files, card, implied, part));
    implied["data_files"] = entries;
    if (!entries.empty()) configs.push_back(std::move(implied));
  }
  const size_t subsets = configs.size();
  Json& config = ItemNamed(configs, "config_name", part.subset);
  Json entries = AsList(config.value("data_files", Json()));
  if (configs.size() == subsets && (entries.empty() || config.contains("data_dir"))) {
    ASSIGN_OR_RETURN(entries, SpellOutSplits(files, card, config, part));
    config.erase("data_dir");
  } else if (!entries.empty() && !entries[0].is_object()) {
    entries = Json::array({{{"split", "train"}, {"path", config["data_files"]}}});
  }
  ItemNamed(entries, "split", part.split)["path"] = part.prefix() + "*";
  config["data_files"] = entries;
  RETURN_IF_ERROR(CheckNothingIsShared(files, configs, part));
  return entries.size();
}

// All splits of a subset have the same columns, or `datasets` loads none of them.
absl::Status CheckColumns(const Json& features, const NewSplit& split) {
  std::set<std::string> theirs;
  for (const auto& [key, feature] : features.items())
    theirs.insert(features.is_object() ? key : ScalarOf(feature, "name"));
  const std::set<std::string> ours(split.columns.begin(), split.columns.end());
  if (theirs.empty() || theirs == ours ||
      (split.has_more_columns && std::ranges::includes(theirs, ours))) {
    return absl::OkStatus();
  }
  return Invalid("the other splits of its subset ", split.part.subset, " have the columns ",
                 absl::StrJoin(theirs, ", "), ", and ", split.part.split,
                 split.has_more_columns ? " adds " : " has ", absl::StrJoin(ours, ", "),
                 kUploadElsewhere);
}

int64_t NumberOf(const Json& object, const char* key) {
  double number = 0;
  return absl::SimpleAtod(ScalarOf(object, key), &number) && number >= 0 && number < 0x1p62
             ? static_cast<int64_t>(number)
             : 0;
}

// `datasets` refuses to load a subset whose splits and rows aren't those that its info lists.
absl::Status AddToInfo(const hub::Listing& files, const NewSplit& split, Json& info) {
  RETURN_IF_ERROR(CheckColumns(info.value("features", Json()), split));
  if (!split.rows) info.erase("splits");
  if (FindMember(info, "splits") == nullptr) return absl::OkStatus();
  Json& splits = info["splits"];
  const std::string& name = split.part.split;
  Json& entry = splits.is_object() ? splits[name] : ItemNamed(splits, "name", name);
  int64_t added_bytes = static_cast<int64_t>(split.bytes);
  for (const auto& [path, file] : files) {
    if (path.starts_with(split.part.prefix())) added_bytes -= static_cast<int64_t>(file.size);
  }
  // num_bytes is a size in Arrow's memory, which is optional and which we don't know.
  const std::map<const char*, int64_t> changes = {{"download_size", added_bytes},
                                                  {"dataset_size", -NumberOf(entry, "num_bytes")}};
  entry = {{"name", name}, {"num_examples", *split.rows}};
  for (const auto& [key, change] : changes) {
    if (info.contains(key)) info[key] = std::max<int64_t>(NumberOf(info, key) + change, 0);
  }
  return absl::OkStatus();
}

// If the split is `alone` in its subset, the info describes only replaced files, so it is dropped.
absl::Status AddToCardInfos(const hub::Listing& files, const NewSplit& split, bool alone,
                            Json& metadata) {
  const Json before = metadata.value("dataset_info", Json());
  Json infos = Json::array();
  for (Json& info : AsList(before)) {
    const bool ours = SubsetOf(info) == split.part.subset;
    if (ours && !alone) RETURN_IF_ERROR(AddToInfo(files, split, info));
    if (!ours || !alone) infos.push_back(std::move(info));
  }
  if (infos.empty()) {
    metadata.erase("dataset_info");
  } else {
    metadata["dataset_info"] = before.is_array() ? infos : infos[0];
  }
  return absl::OkStatus();
}

absl::Status AddToInfosFile(const hub::Listing& files, const NewSplit& split, bool alone,
                            std::string& text) {
  ASSIGN_OR_RETURN(Json infos, Annotate(ParseJson(text), kInfosFile));
  // `datasets` treats a lone entry as the default subset's, whatever its name.
  const std::string& subset = split.part.subset;
  const std::string name = infos.size() == 1 && subset == "default" ? infos.begin().key() : subset;
  if (!infos.contains(name)) return absl::OkStatus();
  if (alone) {
    infos.erase(name);
  } else {
    RETURN_IF_ERROR(AddToInfo(files, split, infos[name]));
  }
  text = DumpJson(infos, 4) + "\n";
  return absl::OkStatus();
}

void AddDescription(const NewSplit& split, std::string& text) {
  std::string section(FindSection(split.card.text, split.part));
  if (text.empty() && !section.empty()) text = split.card.text;  // with what a user has added
  if (section.empty()) {
    if (absl::StripAsciiWhitespace(split.card.text).empty()) return;
    section = MakeSection(split.part, split.card.text);
  }
  if (const std::string_view old = FindSection(text, split.part); !old.empty()) {
    text.replace(old.data() - text.data(), old.size(), section);
  } else {
    absl::StrAppend(&text, text.empty() || text.ends_with('\n') ? "\n" : "\n\n", section, "\n");
  }
}

// Removes release 0.1.0's description of data/train-*, from its heading to its last code block.
void DropFirstReleaseText(std::string& text) {
  const size_t begin = text.rfind("# ", text.find("\nEach row has the source's columns"));
  size_t end = std::max(text.find("\n## Settings\n\n```", begin), begin);
  if (const size_t last = text.find("\n## The prompt template\n\n```", end); last != text.npos)
    end = last;
  const size_t opening = text.find("```", end);
  if (opening == text.npos) return;
  const std::string fence = text.substr(opening, text.find_first_not_of('`', opening) - opening);
  end = text.find("\n" + fence, opening);
  if (end != text.npos) text.erase(begin, end + 1 + fence.size() - begin);
  if (absl::StripAsciiWhitespace(text).empty()) text.clear();
}

absl::Status AddToTexts(const hub::Listing& files, const NewSplit& split, RepoTexts& texts) {
  std::string& content = texts[kCardFile];
  ASSIGN_OR_RETURN(Card card, Annotate(ParseCard(content), kCardFile));
  ASSIGN_OR_RETURN(const size_t splits,
                   AddToConfigs(files, content, split.part, card.metadata["configs"]));
  RETURN_IF_ERROR(AddToCardInfos(files, split, splits == 1, card.metadata));
  if (texts.contains(kInfosFile))
    RETURN_IF_ERROR(AddToInfosFile(files, split, splits == 1, texts[kInfosFile]));

  // Copy the split's tags and size to the repository only if it has no other split.
  if (splits == 1 && card.metadata["configs"].size() == 1) {
    for (const auto& [key, value] : split.card.metadata.items()) {
      if (key == "size_categories" || (key != "dataset_info" && !card.metadata.contains(key)))
        card.metadata[key] = value;
    }
  }
  if (split.part == DatasetPart() && !split.card.text.empty() && IsCardOfFirstRelease(card.text))
    DropFirstReleaseText(card.text);
  AddDescription(split, card.text);
  content = FormatCard(card);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<RepoTexts> AddSplit(const hub::Listing& files, RepoTexts texts,
                                   const NewSplit& split) {
  try {
    RETURN_IF_ERROR(AddToTexts(files, split, texts));
  } catch (const Json::exception& error) {
    return Invalid("its configs or dataset_info have a form that `datasets` doesn't: ",
                   error.what());
  }
  return texts;
}

}  // namespace chorus
