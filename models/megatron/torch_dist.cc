#include "models/megatron/torch_dist.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "models/megatron/settings.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr std::string_view kIndexFile = ".metadata";

struct Item {
  std::string_view file;
  Range bytes;
};

absl::StatusOr<std::unique_ptr<Pickle>> ReadIndex(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kIndexFile;
  if (!PathExists(path)) {
    return Invalid(path.string(), " is missing: the save did not finish, or a copy left out ",
                   "hidden files");
  }
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(path));
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  if (size > kMaxPickleBytes) return Invalid(file.name(), " is over the limit of 1 GiB");
  ASSIGN_OR_RETURN(std::string bytes, ReadBytes(file, {0, static_cast<int64_t>(size)}));
  return Annotate(Pickle::Parse(std::move(bytes)), file.name());
}

absl::StatusOr<Item> ParseItem(const PyValue& storage) {
  const std::string_view file = storage.Get("relative_path").Text();
  const std::optional<int64_t> offset = storage.Get("offset").Count();
  const std::optional<int64_t> length = storage.Get("length").Count();
  if (file.empty() || !offset || !length) return Invalid("its place is damaged");
  if (absl::StrContains(file, '/')) return Invalid(file, " is not a file of this folder");
  if (!storage.Get("transform_descriptors").items.empty()) return Unsupported("it is compressed");
  return Item{file, {*offset, *offset + *length}};
}

absl::Status CheckShardFile(const std::filesystem::path& path, int64_t needed) {
  if (!PathExists(path)) return Invalid("the shard ", path.string(), " is missing");
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(path));
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  if (size >= static_cast<uint64_t>(needed)) return absl::OkStatus();
  return Invalid("the shard ", path.string(), " is truncated: it has ", size,
                 " bytes, and needs at least ", needed, "; copy it again");
}

class Indexer {
 public:
  explicit Indexer(const std::filesystem::path& folder) : folder_(folder) {}

  absl::StatusOr<SavedModel> Run(const PyValue& index) && {
    const PyValue& tensors = index.Get("state_dict_metadata");
    const PyValue& storage = index.Get("storage_data");
    const std::string where = folder_ / kIndexFile;
    if (tensors.items.empty()) return Invalid(where, " lists no tensors");
    for (size_t i = 0; i < storage.items.size(); i += 2) {
      const std::string_view key = storage[i].Get("fqn").Text();
      if (WeightKey(key).empty()) continue;
      if (auto offsets = storage[i].Get("offset").Counts()) {
        places_[{key, *std::move(offsets)}] = &storage[i + 1];
      }
    }
    for (size_t i = 0; i < tensors.items.size(); i += 2) {
      const std::string_view key = tensors[i].Text();
      if (WeightKey(key).empty() || tensors[i + 1].text == "BytesStorageMetadata") continue;
      const auto [entry, added] = model_.tensors.try_emplace(std::string(WeightKey(key)));
      if (!added) return Invalid(where, " lists tensor ", entry->first, " twice");
      ASSIGN_OR_RETURN(entry->second, Annotate(ParseTensor(key, tensors[i + 1]),
                                               absl::StrCat(where, ": tensor ", key)));
    }
    for (const auto& [name, file] : files_) {
      RETURN_IF_ERROR(CheckShardFile(model_.files[file.number], file.needed_bytes));
    }
    return std::move(model_);
  }

 private:
  struct ShardFile {
    size_t number = 0;
    int64_t needed_bytes = 0;
  };

  absl::StatusOr<SavedTensor> ParseTensor(std::string_view key, const PyValue& description) {
    const PyValue& properties = description.Get("properties");
    const auto shape = description.Get("size").Counts();
    if (!shape || properties.state == nullptr) return Invalid("its description is damaged");
    // Older releases of PyTorch pickle a dict.
    const bool is_tuple = properties.state->kind == PyValue::Kind::kList;
    SavedTensor tensor{.shape = *shape};
    const std::string_view type =
        is_tuple ? (*properties.state)[0].text : properties.Get("dtype").text;
    tensor.integers = type == "int32";
    if (!tensor.integers) {
      ASSIGN_OR_RETURN(tensor.dtype, ParseTorchDType(type));
    }
    for (const PyValue* chunk : description.Get("chunks").items) {
      ASSIGN_OR_RETURN(Shard shard, ParseChunk(key, *chunk, *shape));
      if (std::ranges::count(shard.sizes, 0) == 0) tensor.shards.push_back(std::move(shard));
    }
    return tensor;
  }

  absl::StatusOr<Shard> ParseChunk(std::string_view key, const PyValue& chunk,
                                   const std::vector<int64_t>& shape) {
    const auto offsets = chunk.Get("offsets").Counts();
    const auto sizes = chunk.Get("sizes").Counts();
    if (!offsets || !sizes || offsets->size() != shape.size() || sizes->size() != shape.size()) {
      return Invalid("the description of a chunk is damaged");
    }
    Shard shard{.offsets = *offsets, .sizes = *sizes};
    if (std::ranges::count(*sizes, 0) > 0) return shard;
    const std::string name = absl::StrCat("the chunk at [", absl::StrJoin(*offsets, ", "), "]");
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if ((*offsets)[axis] + (*sizes)[axis] > shape[axis]) return Invalid(name, " is outside it");
    }
    const auto place = places_.extract({key, *offsets});
    if (place.empty()) return Invalid(name, " is in no file");
    ASSIGN_OR_RETURN(const Item item, Annotate(ParseItem(*place.mapped()), name));
    const auto [file, added] = files_.try_emplace(item.file, ShardFile{files_.size()});
    if (added) model_.files.push_back(folder_ / item.file);
    file->second.needed_bytes = std::max(file->second.needed_bytes, item.bytes.end);
    shard.file = file->second.number;
    shard.archive = item.bytes;
    return shard;
  }

  const std::filesystem::path& folder_;
  std::map<std::pair<std::string_view, std::vector<int64_t>>, const PyValue*> places_;
  std::map<std::string_view, ShardFile> files_;
  SavedModel model_;
};

// Core 0.19 and later keep the common state as an item, in a list of one.
absl::StatusOr<Json> ReadArgumentsFromItem(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Pickle> index, ReadIndex(folder));
  const PyValue& storage = index->root().Get("storage_data");
  for (size_t i = 0; i < storage.items.size(); i += 2) {
    if (storage[i].Get("fqn").Text() != "common_state/shard_0_1") continue;
    ASSIGN_OR_RETURN(const Item item, Annotate(ParseItem(storage[i + 1]),
                                               (folder / kIndexFile).string() + ": common_state"));
    RETURN_IF_ERROR(CheckShardFile(folder / item.file, item.bytes.end));
    ASSIGN_OR_RETURN(const File file, File::OpenToRead(folder / item.file));
    ASSIGN_OR_RETURN(const TorchArchive archive,
                     Annotate(TorchArchive::Open(file, item.bytes), file.name()));
    const PyValue& root = archive.root();
    const PyValue& state = root.kind == PyValue::Kind::kList ? root[0] : root;
    return Annotate(SettingsFromArguments(state.Get("args")), file.name());
  }
  return Json::object();
}

}  // namespace

absl::StatusOr<SavedModel> IndexTorchDist(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Pickle> index, ReadIndex(folder));
  return Indexer(folder).Run(index->root());
}

absl::StatusOr<Json> ReadTorchDistArguments(const std::filesystem::path& folder) {
  if (!PathExists(folder / "common.pt")) return ReadArgumentsFromItem(folder);
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(folder / "common.pt"));
  ASSIGN_OR_RETURN(const TorchArchive archive, Annotate(TorchArchive::Open(file), file.name()));
  return Annotate(SettingsFromArguments(archive.root().Get("args")), file.name());
}

}  // namespace chorus
