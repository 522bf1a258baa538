#include "models/convert/written_files.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "absl/strings/str_format.h"
#include "models/convert/megatron_writer.h"
#include "models/convert/side_files.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus::convert {
namespace {

namespace fs = std::filesystem;

constexpr const char* kListFile = "chorus_files.json";

// What a checkpoint from the release that kept no list may hold, besides shards and templates.
constexpr auto kUnlistedFiles = std::to_array<std::string_view>(
    {kRecordFile, kTrackerFile, "config.json", "generation_config.json", "tokenizer.json",
     "tokenizer.model", "vocab.json", "merges.txt", "added_tokens.json", "tokenizer_config.json",
     "special_tokens_map.json", "chat_template.jinja", "chat_template.json",
     "iter_0000000/.metadata", "iter_0000000/metadata.json", "iter_0000000/common.pt"});

// Everything at any depth, by its path from `folder`. Links are not followed.
absl::StatusOr<std::map<std::string, fs::file_type>> ListTree(const fs::path& folder) {
  std::map<std::string, fs::file_type> tree;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code unknown;
    tree[entry->path().lexically_relative(folder)] = entry->symlink_status(unknown).type();
  }
  if (error) return Invalid("cannot read ", folder.string(), ": ", error.message());
  return tree;
}

absl::StatusOr<Json> DescribeFile(const fs::path& path, uint64_t most_bytes_read = UINT64_MAX) {
  constexpr uint64_t kBlockBytes = 1 << 20;  // stored digests depend on it
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(path));
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  Json description = {{"bytes", size}};
  if (size > most_bytes_read) return description;
  std::vector<std::byte> block;
  uint64_t digest = 0;
  for (uint64_t offset = 0; offset < size; offset += kBlockBytes) {
    block.resize(std::min(kBlockBytes, size - offset));
    RETURN_IF_ERROR(file.ReadAt(offset, block));
    digest = XXH3_64bits_withSeed(block.data(), block.size(), digest);
  }
  description["digest"] = absl::StrFormat("%016x", digest);
  return description;
}

bool Matches(const Json* listed, const absl::StatusOr<Json>& found) {
  if (listed == nullptr || !listed->is_object() || !found.ok()) return false;
  for (const auto& [key, value] : found->items()) {
    if (listed->value(key, Json()) != value) return false;
  }
  return true;
}

absl::StatusOr<Json> ReadFileList(const fs::path& folder) {
  ASSIGN_OR_RETURN(const Json list, ReadJsonObject(folder / kListFile));
  return list.value("files", Json::object());
}

// Training would have added another iteration, or its own state to this one.
bool FitsUnlistedCheckpoint(const fs::path& name, fs::file_type type) {
  if (type == fs::file_type::directory) return name == kIterationFolder || name == kMoreTemplates;
  return type == fs::file_type::regular &&
         (std::ranges::count(kUnlistedFiles, name.native()) > 0 ||
          (name.parent_path() == kIterationFolder && name.native().ends_with("_0.distcp")) ||
          (name.parent_path() == kMoreTemplates && name.extension() == ".jinja"));
}

}  // namespace

absl::Status ListWrittenFiles(const fs::path& folder) {
  ASSIGN_OR_RETURN(const auto tree, ListTree(folder));
  Json files = Json::object();
  for (const auto& [name, type] : tree) {
    files[name] = "folder";
    if (type == fs::file_type::directory) continue;
    ASSIGN_OR_RETURN(files[name], DescribeFile(folder / name));
  }
  return WriteFileAtomically(folder / kListFile, DumpJson({{"files", files}}, 2) + "\n");
}

absl::Status CheckAllWritten(const fs::path& folder, uint64_t most_bytes_read) {
  const bool listed = PathExists(folder / kListFile);
  if (!listed && !PathExists(folder / kRecordFile)) return Invalid("chorus did not write it");
  ASSIGN_OR_RETURN(const Json files, listed ? ReadFileList(folder) : Json());
  ASSIGN_OR_RETURN(const auto tree, ListTree(folder));
  for (const auto& [name, type] : tree) {
    const Json* entry = FindMember(files, name);
    if (name == kListFile || (!listed && FitsUnlistedCheckpoint(name, type))) continue;
    if (entry == nullptr) return Invalid("chorus did not write its ", name);
    const bool unchanged = type == fs::file_type::regular
                               ? Matches(entry, DescribeFile(folder / name, most_bytes_read))
                               : type == fs::file_type::directory && *entry == "folder";
    if (!unchanged) return Invalid("its ", name, " has changed since chorus wrote it");
  }
  return absl::OkStatus();
}

bool AreAsWritten(const fs::path& folder, std::initializer_list<fs::path> files) {
  const absl::StatusOr<Json> list = ReadFileList(folder);
  return list.ok() && std::ranges::all_of(files, [&](const fs::path& file) {
           return Matches(FindMember(*list, file.native()), DescribeFile(folder / file));
         });
}

}  // namespace chorus::convert
