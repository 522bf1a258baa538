#include "models/convert/safetensors_writer.h"

#include <fcntl.h>

#include <algorithm>
#include <set>

#include "absl/strings/str_format.h"
#include "models/convert/little_endian.h"
#include "util/file.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus::convert {
namespace {

struct Entry {
  std::string name;
  SourceTensor tensor;
  std::vector<std::string> parts;  // the usual names of the tensors that it is made of, in order
};

using Shard = std::vector<Entry>;

// One tensor for `matrices` of all of a layer's experts.
absl::StatusOr<Entry> StackExperts(const SourceModel& model, const std::string& layer,
                                   const std::string& name, std::vector<std::string> matrices) {
  const DecoderConfig& config = model.config();
  matrices.erase(std::unique(matrices.begin(), matrices.end()), matrices.end());
  Entry entry{.name = layer + name};
  for (int expert = 0; expert < config.experts->count; ++expert) {
    for (const std::string& matrix : matrices) {
      entry.parts.push_back(
          absl::StrCat(layer, config.names.experts.experts, expert, ".", matrix, ".weight"));
    }
  }
  entry.tensor = model.tensors().at(entry.parts[0]);
  for (const std::string& part : entry.parts) {
    if (model.tensors().at(part).dtype == entry.tensor.dtype) continue;
    return Unsupported(part, " and ", entry.parts[0], " differ in dtype, but ", entry.name,
                       " holds both");
  }
  entry.tensor.shape[0] *= std::ssize(matrices);
  entry.tensor.shape.insert(entry.tensor.shape.begin(), config.experts->count);
  return entry;
}

absl::StatusOr<std::vector<Entry>> ListStacks(const SourceModel& model, const HfLayout& layout) {
  const TensorNames& names = model.config().names;
  const ExpertNames& experts = names.experts;
  std::vector<Entry> stacks;
  if (experts.stacked_down.empty() || layout.unstacked_experts) return stacks;
  for (size_t i = 0; i < model.config().layers.size(); ++i) {
    if (!model.config().layers[i].sparse) continue;
    const std::string layer = absl::StrCat(names.base, names.layers, i, ".");
    ASSIGN_OR_RETURN(stacks.emplace_back(), StackExperts(model, layer, experts.stacked_gate_up,
                                                         {experts.gate, experts.up}));
    ASSIGN_OR_RETURN(stacks.emplace_back(),
                     StackExperts(model, layer, experts.stacked_down, {experts.down}));
  }
  for (Entry& stack : stacks) {  // an expert has another name only in a model without a head
    if (layout.names.contains(stack.parts[0])) stack.name.erase(0, names.base.size());
  }
  return stacks;
}

// In order of name.
absl::StatusOr<std::vector<Entry>> ListEntries(const SourceModel& model, const HfLayout& layout) {
  ASSIGN_OR_RETURN(std::vector<Entry> entries, ListStacks(model, layout));
  std::set<std::string> stacked;
  for (const Entry& stack : entries) stacked.insert(stack.parts.begin(), stack.parts.end());
  for (const auto& [usual, tensor] : model.tensors()) {
    if (stacked.contains(usual)) continue;
    const auto alias = layout.names.find(usual);
    for (const std::string& name :
         alias == layout.names.end() ? std::vector{usual} : alias->second) {
      entries.push_back({name, tensor, {usual}});
    }
  }
  std::ranges::sort(entries, {}, &Entry::name);
  const auto twin = std::ranges::adjacent_find(entries, {}, &Entry::name);
  if (twin != entries.end()) return Invalid("two tensors would have the name ", twin->name);
  return entries;
}

std::vector<Shard> PlanShards(std::vector<Entry> entries, int64_t max_bytes) {
  std::vector<Shard> shards;
  int64_t bytes = 0;
  for (Entry& entry : entries) {
    if (shards.empty() || bytes + entry.tensor.bytes() > max_bytes) {
      shards.emplace_back();
      bytes = 0;
    }
    bytes += entry.tensor.bytes();
    shards.back().push_back(std::move(entry));
  }
  // The format allows no gaps, so only this order aligns every tensor.
  for (Shard& shard : shards) {
    std::ranges::stable_partition(
        shard, [](const Entry& entry) { return entry.tensor.dtype == DType::kF32; });
  }
  return shards;
}

// For a key that `object` is known to lack: a lookup takes time linear in its size.
void Append(Json& object, const std::string& key, Json value) {
  object.get_ref<Json::object_t&>().emplace_back(key, std::move(value));
}

std::string Header(const Shard& shard) {
  Json header;
  header["__metadata__"]["format"] = "pt";
  int64_t offset = 0;
  for (const Entry& entry : shard) {
    const DType dtype = entry.tensor.dtype;
    const int64_t end = offset + entry.tensor.bytes();
    Append(header, entry.name,
           {{"dtype", dtype == DType::kBF16  ? "BF16"
                      : dtype == DType::kF16 ? "F16"
                                             : "F32"},
            {"shape", entry.tensor.shape},
            {"data_offsets", {offset, end}}});
    offset = end;
  }
  std::string text = DumpJson(header);
  text.resize(RoundUp(std::ssize(text), 8), ' ');
  return LittleEndian(text.size(), 8) + text;
}

absl::Status WriteShard(SourceModel& model, const Shard& shard, const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_WRONLY | O_CREAT | O_EXCL));
  RETURN_IF_ERROR(file.Write(Header(shard)));
  for (const Entry& entry : shard) {
    for (const std::string& part : entry.parts) {
      RETURN_IF_ERROR(
          model.Stream(part, [&](std::string_view bytes) { return file.Write(bytes); }));
    }
  }
  return file.Sync();
}

}  // namespace

absl::Status WriteSafetensors(SourceModel& model, const HfLayout& layout,
                              const std::filesystem::path& folder, int64_t max_shard_bytes) {
  ASSIGN_OR_RETURN(std::vector<Entry> entries, ListEntries(model, layout));
  const std::vector<Shard> shards = PlanShards(std::move(entries), max_shard_bytes);
  if (shards.size() == 1) return WriteShard(model, shards[0], folder / "model.safetensors");
  Json files = Json::object();
  int64_t bytes = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file =
        absl::StrFormat("model-%05d-of-%05d.safetensors", i + 1, shards.size());
    RETURN_IF_ERROR(WriteShard(model, shards[i], folder / file));
    for (const Entry& entry : shards[i]) {
      Append(files, entry.name, file);
      bytes += entry.tensor.bytes();
    }
  }
  Json index;
  index["metadata"]["total_size"] = bytes;
  index["weight_map"] = std::move(files);
  return WriteFileAtomically(folder / "model.safetensors.index.json", DumpJson(index, 2) + "\n");
}

}  // namespace chorus::convert
