#include "models/convert/safetensors_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "absl/strings/str_format.h"
#include "models/checkpoint/tensor_files.h"
#include "models/convert/little_endian.h"
#include "util/file.h"
#include "util/json.h"
#include "util/status.h"

namespace chorus::convert {
namespace {

struct Entry {
  std::string name;
  SourceTensor tensor;
  std::vector<std::string> parts;     // the usual names of the tensors that it is made of, in order
  std::vector<OutputTensor> outputs;  // one, unless it is quantised
  // If not 0, each run of that many parts is stored transposed, with their outputs taking turns.
  int64_t alternating = 0;

  int64_t bytes() const {
    int64_t sum = 0;
    for (const OutputTensor& output : outputs) sum += output.bytes();
    return sum;
  }
};

using Shard = std::vector<Entry>;

// One tensor for the weights, or the biases, of `matrices` of all of a layer's experts.
absl::StatusOr<Entry> StackExperts(const SourceModel& model, const std::string& layer,
                                   const std::string& name, std::vector<std::string> matrices,
                                   bool biases) {
  const ExpertsConfig& experts = *model.config().Find<ExpertsConfig>();
  matrices.erase(std::unique(matrices.begin(), matrices.end()), matrices.end());
  Entry entry{.name = layer + name + (biases ? "_bias" : "")};
  for (int expert = 0; expert < experts.count; ++expert) {
    for (const std::string& matrix : matrices) {
      entry.parts.push_back(absl::StrCat(layer, experts.names.experts, expert, ".", matrix,
                                         biases ? ".bias" : ".weight"));
    }
  }
  entry.tensor = model.tensors().at(entry.parts[0]);
  for (const std::string& part : entry.parts) {
    if (model.tensors().at(part).dtype == entry.tensor.dtype) continue;
    return Unsupported(part, " and ", entry.parts[0], " differ in dtype, but ", entry.name,
                       " holds both");
  }
  entry.tensor.shape[0] *= std::ssize(matrices);
  if (experts.names.stacks_alternate) {
    entry.alternating = std::ssize(matrices);
    std::ranges::reverse(entry.tensor.shape);
  }
  entry.tensor.shape.insert(entry.tensor.shape.begin(), experts.count);
  return entry;
}

absl::StatusOr<std::vector<Entry>> ListStacks(const SourceModel& model, const HfLayout& layout) {
  const TensorNames& names = model.config().names;
  std::vector<Entry> stacks;
  if (layout.unstacked_experts) return stacks;
  for (size_t i = 0; i < model.config().layers.size(); ++i) {
    const ExpertsConfig* block = model.config().layers[i].Find<ExpertsConfig>();
    if (block == nullptr || block->names.stacked_down.empty()) continue;
    const ExpertNames& experts = block->names;
    const MlpNames& matrices = block->expert.names;
    const std::string layer = absl::StrCat(names.base, names.layers, i, ".");
    for (const bool biases : {false, true}) {
      if (biases && !block->expert.biases) break;
      ASSIGN_OR_RETURN(stacks.emplace_back(), StackExperts(model, layer, experts.stacked_gate_up,
                                                           {matrices.gate, matrices.up}, biases));
      ASSIGN_OR_RETURN(stacks.emplace_back(),
                       StackExperts(model, layer, experts.stacked_down, {matrices.down}, biases));
    }
  }
  for (Entry& stack : stacks) {  // an expert has another name only in a model without a head
    if (layout.names.contains(stack.parts[0])) stack.name.erase(0, names.base.size());
  }
  return stacks;
}

const char* SafetensorsName(DType dtype) {
  return dtype == DType::kBF16 ? "BF16" : dtype == DType::kF16 ? "F16" : "F32";
}

// In order of name.
absl::StatusOr<std::vector<Entry>> ListEntries(const SourceModel& model, const HfLayout& layout,
                                               const CompressedTensors& compressed) {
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
  for (Entry& entry : entries) {
    const OutputTensor plain = {entry.name,
                                entry.tensor.indices ? "I64" : SafetensorsName(entry.tensor.dtype),
                                entry.tensor.shape};
    entry.outputs = compressed.Quantizes(entry.parts[0])
                        ? compressed.TensorsOf(model, entry.parts[0], entry.name)
                        : std::vector{plain};
  }
  return entries;
}

std::vector<Shard> PlanShards(std::vector<Entry> entries, int64_t max_bytes) {
  std::vector<Shard> shards;
  int64_t bytes = 0;
  for (Entry& entry : entries) {
    if (shards.empty() || bytes + entry.bytes() > max_bytes) {
      shards.emplace_back();
      bytes = 0;
    }
    bytes += entry.bytes();
    shards.back().push_back(std::move(entry));
  }
  return shards;
}

// For a key that `object` is known to lack: a lookup takes time linear in its size.
void Append(Json& object, const std::string& key, Json value) {
  object.get_ref<Json::object_t&>().emplace_back(key, std::move(value));
}

// From the end of the header.
using Offsets = std::map<const OutputTensor*, int64_t>;

std::string Header(const Shard& shard, Offsets& offsets) {
  std::vector<const OutputTensor*> tensors;
  for (const Entry& entry : shard) {
    for (const OutputTensor& output : entry.outputs) tensors.push_back(&output);
  }
  // The format allows no gaps, so only this order aligns every tensor.
  std::ranges::stable_sort(tensors, std::greater(), [](const OutputTensor* tensor) {
    return ValueBytes(tensor->dtype_name);
  });
  Json header;
  header["__metadata__"]["format"] = "pt";
  int64_t offset = 0;
  for (const OutputTensor* tensor : tensors) {
    const int64_t end = offset + tensor->bytes();
    Append(
        header, tensor->name,
        {{"dtype", tensor->dtype_name}, {"shape", tensor->shape}, {"data_offsets", {offset, end}}});
    offsets[tensor] = offset;
    offset = end;
  }
  std::string text = DumpJson(header);
  text.resize(RoundUp(std::ssize(text), 8), ' ');
  return LittleEndian(text.size(), 8) + text;
}

// It holds one expert's share of the tensor in memory.
absl::Status StreamAlternating(SourceModel& model, const Entry& entry, ByteSink sink) {
  const SourceTensor& first = model.tensors().at(entry.parts[0]);
  const auto size = static_cast<int64_t>(SizeOf(first.dtype));
  const int64_t outputs = first.shape[0];
  const int64_t inputs = first.shape.size() > 1 ? first.shape[1] : 1;
  std::string expert(first.bytes() * entry.alternating, '\0');
  for (int64_t part = 0; part < std::ssize(entry.parts); ++part) {
    const int64_t turn = part % entry.alternating;
    int64_t output = 0;
    RETURN_IF_ERROR(model.Stream(entry.parts[part], [&](std::string_view rows) {
      const int64_t count = std::ssize(rows) / (inputs * size);
      for (int64_t input = 0; input < inputs; ++input) {
        for (int64_t row = 0; row < count; ++row) {
          const int64_t place = (input * outputs + output + row) * entry.alternating + turn;
          std::memcpy(&expert[place * size], &rows[(row * inputs + input) * size], size);
        }
      }
      output += count;
      return absl::OkStatus();
    }));
    if (turn == entry.alternating - 1) RETURN_IF_ERROR(sink(expert));
  }
  return absl::OkStatus();
}

absl::Status WriteShard(SourceModel& model, const CompressedTensors& compressed, const Shard& shard,
                        const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_WRONLY | O_CREAT | O_EXCL));
  Offsets offsets;
  const std::string header = Header(shard, offsets);
  RETURN_IF_ERROR(file.Write(header));
  for (const Entry& entry : shard) {
    // A quantised matrix's codes and scales are made together, and lie apart.
    const auto write = [&](size_t output, std::string_view bytes) {
      int64_t& offset = offsets.at(&entry.outputs[output]);
      if (lseek(file.descriptor(), std::ssize(header) + offset, SEEK_SET) < 0)
        return ErrnoError("write", file.name());
      offset += std::ssize(bytes);
      return file.Write(bytes);
    };
    const auto write_plain = [&](std::string_view bytes) { return write(0, bytes); };
    if (entry.alternating > 0) {
      RETURN_IF_ERROR(StreamAlternating(model, entry, write_plain));
      continue;
    }
    for (const std::string& part : entry.parts) {
      RETURN_IF_ERROR(compressed.Quantizes(part) ? compressed.Stream(model, part, write)
                                                 : model.Stream(part, write_plain));
    }
  }
  return file.Sync();
}

}  // namespace

absl::StatusOr<int64_t> WriteSafetensors(SourceModel& model, const HfLayout& layout,
                                         const CompressedTensors& compressed,
                                         const std::filesystem::path& folder,
                                         int64_t max_shard_bytes) {
  ASSIGN_OR_RETURN(std::vector<Entry> entries, ListEntries(model, layout, compressed));
  int64_t bytes = 0;
  for (const Entry& entry : entries) bytes += entry.bytes();
  const std::vector<Shard> shards = PlanShards(std::move(entries), max_shard_bytes);
  if (shards.size() == 1) {
    RETURN_IF_ERROR(WriteShard(model, compressed, shards[0], folder / "model.safetensors"));
    return bytes;
  }
  Json files = Json::object();
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file =
        absl::StrFormat("model-%05d-of-%05d.safetensors", i + 1, shards.size());
    RETURN_IF_ERROR(WriteShard(model, compressed, shards[i], folder / file));
    for (const Entry& entry : shards[i]) {
      for (const OutputTensor& output : entry.outputs) Append(files, output.name, file);
    }
  }
  Json index;
  index["metadata"]["total_size"] = bytes;
  index["weight_map"] = std::move(files);
  RETURN_IF_ERROR(
      WriteFileAtomically(folder / "model.safetensors.index.json", DumpJson(index, 2) + "\n"));
  return bytes;
}

}  // namespace chorus::convert
