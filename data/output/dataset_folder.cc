#include "data/output/dataset_folder.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "data/output/dataset_card.h"
#include "data/path_pattern.h"
#include "data/tables/tables.h"
#include "util/file.h"
#include "util/json_text.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr std::string_view kShardNumber = "[0-9][0-9][0-9][0-9][0-9]";

// The entries of `folder` and its direct subfolders, sorted. Symlinks aren't followed.
std::vector<std::string> EntriesOf(const std::filesystem::path& folder) {
  std::vector<std::string> entries;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    entries.push_back(entry->path().lexically_relative(folder));
    if (entry.depth() == 1) entry.disable_recursion_pending();
  }
  // So that a folder which cannot be read doesn't pass for an empty one.
  if (error) entries.emplace_back("something unreadable");
  std::ranges::sort(entries);
  return entries;
}

std::optional<DatasetPart> PartOfOutput(const std::filesystem::path& output) {
  const std::vector<std::string> shards = ListShards(output);
  return shards.empty() ? std::nullopt : DatasetPart::OfShard(shards[0]);
}

// Release 0.1.0 put no digest in its cards, and tokenize and --export write no run.json. Such
// folders are recognised by their card together with a _meta column.
bool LooksLikeFirstRelease(const std::filesystem::path& folder, const std::string& card) {
  const std::vector<std::string> shards = ListShards(folder);
  if (shards.empty() || (card != BareCard({}) && !IsCardOfFirstRelease(card))) return false;
  for (size_t i = 0; i < shards.size(); ++i) {
    if (shards[i] != DatasetPart().ShardPath(i, shards.size())) return false;
  }
  const auto columns = ColumnsOfShard(folder / shards[0]);
  return columns.ok() && !columns->empty() && columns->back().ends_with("_meta");
}

}  // namespace

DatasetPart::DatasetPart(const std::string& subset_name, const std::string& split_name) {
  if (!subset_name.empty()) subset = subset_name;
  if (!split_name.empty()) split = split_name;
}

std::optional<DatasetPart> DatasetPart::OfShard(std::string_view path) {
  if (!MatchesPattern(absl::StrCat("*/?*-", kShardNumber, "-of-", kShardNumber, ".parquet"), path))
    return std::nullopt;
  path.remove_suffix(std::string_view("-00000-of-00001.parquet").size());
  const std::pair<std::string, std::string> names = absl::StrSplit(path, '/');
  return DatasetPart(names.first == "data" ? "" : names.first, names.second);
}

absl::Status DatasetPart::Check() const {
  const auto is_word = [](std::string_view word) {
    return !word.empty() && std::ranges::all_of(word, [](char c) {
      return absl::ascii_isalnum(c) || c == '_' || !absl::ascii_isascii(c);
    });
  };
  if (!std::ranges::all_of(std::vector<std::string_view>(absl::StrSplit(split, '.')), is_word)) {
    return Invalid("a dataset folder cannot have the split ", split,
                   ", as `datasets` takes only letters, digits, _ and inner dots; give a file as "
                   "OUTPUT");
  }
  if (subset.starts_with('.') || subset.find_first_of(R"(<>:/\|?*[)") != std::string::npos ||
      std::ranges::any_of(subset, absl::ascii_iscntrl)) {
    return Invalid("a dataset folder cannot have the subset ", subset,
                   ", which is no plain name of a folder; give a file as OUTPUT");
  }
  return absl::OkStatus();
}

std::string DatasetPart::ShardPath(size_t shard, size_t shards) const {
  return absl::StrFormat("%s%05d-of-%05d.parquet", prefix(), shard, shards);
}

std::vector<std::string> ListShards(const std::filesystem::path& folder) {
  std::vector<std::string> names = EntriesOf(folder);
  std::erase_if(names, [](const std::string& name) { return !DatasetPart::OfShard(name); });
  return names;
}

InputOptions OutputAsInput(const std::filesystem::path& output) {
  const std::optional<DatasetPart> part = PartOfOutput(output);
  if (!part) return {.path = output};
  // Name the subset, which then matches the card or, if a user has rewritten that, the folder.
  const bool named = part->subset != DatasetPart().subset;
  return {.path = output, .subset = named ? part->subset : "", .split = part->split};
}

absl::StatusOr<std::vector<std::string>> ColumnsOfShard(const std::filesystem::path& shard) {
  ASSIGN_OR_RETURN(const Tables* tables, LoadTables());
  ASSIGN_OR_RETURN(const auto rows, tables->ReadParquet(shard, shard.string()));
  ASSIGN_OR_RETURN(const std::optional<SourceRow> row, rows->Next({}));
  std::vector<std::string> names;
  if (!row || !row->error.ok()) return names;
  for (JsonMember& member : SplitJsonObject(row->text)) names.push_back(std::move(member.key));
  return names;
}

std::string FindForeignEntry(const std::filesystem::path& folder) {
  for (const std::string& name : EntriesOf(folder)) {
    std::error_code error;
    const auto type = std::filesystem::symlink_status(folder / name, error).type();
    const bool in_top = !absl::StrContains(name, '/');
    // A subfolder's entries are checked separately. `hf` may keep metadata in .cache/huggingface.
    const bool ours = type == std::filesystem::file_type::directory
                          ? in_top || name == ".cache/huggingface"
                          : type == std::filesystem::file_type::regular &&
                                (name == kCardFile || MatchesPattern("README.md.*.tmp", name) ||
                                 DatasetPart::OfShard(name) ||
                                 MatchesPattern(absl::StrCat("*/*-", kShardNumber), name));
    if (!ours) return name;
  }
  return "";
}

absl::Status CheckFolderIsOurs(const OutputFiles& files) {
  if (!IsDirectory(files.output))
    return Invalid(files.name, " is a file, and a dataset needs a folder");
  const auto refuse = [&](std::string_view what) {
    return Invalid(files.name, " holds ", what,
                   ", which chorus didn't write; give a new or an empty folder as OUTPUT");
  };
  if (const std::string name = FindForeignEntry(files.output); !name.empty()) return refuse(name);
  const std::optional<DatasetPart> part = PartOfOutput(files.output);
  for (const std::string& name : EntriesOf(files.output)) {
    if (!DatasetPart::OfShard(name) && !name.starts_with(".cache") &&
        !(part && (name == kCardFile || name == part->folder()))) {
      return refuse(name);
    }
  }

  // Any dataset has this layout. Ours also have their shards' digest in the card and in run.json.
  ASSIGN_OR_RETURN(const std::string digest, DigestOutput(files.output));
  const std::string card = ReadTextFile(files.output / kCardFile).value_or("");
  const Json record = ReadJsonObject(files.record).value_or(Json());
  const Json* recorded = FindMember(record, "output_digest");
  if (CardHasDigest(card, digest) || (recorded != nullptr && *recorded == digest))
    return absl::OkStatus();
  // While a journal exists, run.json may still describe the job that is being overwritten.
  if ((recorded == nullptr || PathExists(files.journal)) &&
      LooksLikeFirstRelease(files.output, card))
    return absl::OkStatus();
  return refuse("a dataset");
}

}  // namespace chorus
