#include "models/convert/megatron_writer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <numeric>

#include "absl/strings/str_join.h"
#include "models/convert/dist_metadata.h"
#include "models/convert/torch_archive.h"
#include "util/status.h"

namespace chorus::convert {
namespace {

// A size that Megatron shares evenly among ranks.
struct Divisible {
  int64_t size;
  std::string what;
  bool may_repeat = false;  // several ranks may have the same one instead
};

std::vector<Divisible> SplitByTensorRanks(const DecoderConfig& config) {
  const auto counted = [](int64_t size, const char* things, bool may_repeat = false) {
    return Divisible{size, absl::StrCat(size, " ", things), may_repeat};
  };
  std::vector<Divisible> sizes;
  for (const LatentConfig* latent : config.All<LatentConfig>())
    sizes.push_back(counted(latent->heads, "attention heads"));
  if (const CompressedConfig* compressed = config.Find<CompressedConfig>())
    sizes.push_back(counted(compressed->groups, "groups of attention heads"));
  for (const AttentionConfig* attention : config.All<AttentionConfig>()) {
    sizes.push_back(counted(attention->heads, "attention heads"));
    sizes.push_back(counted(attention->kv_heads, "key heads", /*may_repeat=*/true));
    sizes.push_back(
        counted(attention->query_size() * (attention->gated ? 2 : 1) + 2 * attention->key_size(),
                "rows of queries, keys and values"));
  }
  if (const LayerInputsConfig* inputs = config.Find<LayerInputsConfig>())
    sizes.push_back(counted(inputs->columns(), "columns of per-layer embeddings"));
  for (const MlpConfig* mlp : config.All<MlpConfig>())
    sizes.push_back({mlp->size, absl::StrCat("an MLP of ", mlp->size)});
  if (const ExpertsConfig* experts = config.Find<ExpertsConfig>()) {
    const int size = experts->shared.size;
    sizes.push_back({size, absl::StrCat("a shared expert of ", size)});
  }
  if (const RecurrentConfig* recurrent = config.Find<RecurrentConfig>()) {
    const int groups = recurrent->shape.key_heads;
    sizes.push_back(
        {groups, absl::StrCat("the recurrent layers' key heads or groups (", groups, ")")});
  }
  return sizes;
}

absl::Status CheckSplit(std::string_view flag, int ranks, const std::vector<Divisible>& sizes) {
  const auto first_uneven = [&](int count) {
    return std::ranges::find_if(sizes, [&](const Divisible& item) {
      return item.size % count != 0 && !(item.may_repeat && count % item.size == 0);
    });
  };
  const auto uneven = first_uneven(ranks);
  if (uneven == sizes.end()) return absl::OkStatus();
  std::vector<int> possible;
  for (int count = 1; count <= std::min<int64_t>(sizes[0].size, 1 << 15); ++count) {
    if (first_uneven(count) == sizes.end()) possible.push_back(count);
  }
  return Invalid(flag, " ", ranks, " does not split ", uneven->what,
                 " evenly, as Megatron needs; give ", possible.size() > 1 ? "one of " : "",
                 absl::StrJoin(possible, ", "));
}

int CountExperts(const DecoderConfig& config) {
  const ExpertsConfig* experts = config.Find<ExpertsConfig>();
  return experts != nullptr ? experts->count : 0;
}

std::string KeyOf(const MegatronTensor& tensor, bool stacked) {
  return stacked ? tensor.StackedKey() : tensor.NumberedKey();
}

// One key holds a tensor's pieces in every expert and stacked layer, and has one dtype.
absl::Status CheckDTypes(const SourceModel& model) {
  const bool stacked = StacksLayers(model.config());
  std::map<std::string, std::pair<const HfRows*, DType>> firsts;
  for (const MegatronTensor& tensor : model.megatron_tensors()) {
    for (const HfRows& piece : tensor.pieces) {
      const DType dtype = model.MegatronDType(tensor, piece);
      const auto [first, first_dtype] =
          firsts.try_emplace(KeyOf(tensor, stacked), &piece, dtype).first->second;
      if (first_dtype == dtype) continue;
      return Unsupported(model.tensors().at(first->tensor).stored_name, " is ", NameOf(first_dtype),
                         " and ", model.tensors().at(piece.tensor).stored_name, " is ",
                         NameOf(dtype),
                         ", but Megatron stores both in one tensor; save them in one dtype");
    }
  }
  return absl::OkStatus();
}

pickle::Code CommonState() {
  using pickle::Bool, pickle::Float, pickle::Int, pickle::Record;
  return Record({{"checkpoint_version", Float(3)},
                 {"iteration", Int(0)},
                 {"content_metadata", Record({{"singleton_local_shards", Bool(false)},
                                              {"chained_optim_avoid_prefix", Bool(true)}})}});
}

absl::StatusOr<File> Create(const std::filesystem::path& path) {
  return File::Open(path, O_WRONLY | O_CREAT | O_EXCL);
}

class ShardWriter {
 public:
  ShardWriter(SourceModel& model, const ParallelSizes& sizes)
      : model_(model),
        sizes_(sizes),
        stacked_(StacksLayers(model.config())),
        layers_(CountMegatronLayers(model.config(), UsualStack(model.config()))),
        experts_(CountExperts(model.config())),
        expert_ranks_(int64_t{sizes.expert} * sizes.expert_tensor) {}

  // A stage's later ranks would hold only copies.
  int64_t writing_ranks() const { return std::max<int64_t>(sizes_.tensor, expert_ranks_); }

  // Each rank's file has its share of its stage's tensors, unless an earlier rank has the same.
  // `rank` counts within the stage.
  absl::Status WriteRank(int stage, int64_t rank, const std::filesystem::path& folder) {
    const int64_t world_rank = stage * std::lcm<int64_t>(sizes_.tensor, expert_ranks_) + rank;
    name_ = absl::StrCat("__", world_rank, "_0.distcp");
    ASSIGN_OR_RETURN(File file, Create(folder / name_));
    if (world_rank == 0) RETURN_IF_ERROR(WriteValue("common_state/shard_0_1", CommonState(), file));
    const Range my_experts = Share(experts_, rank / sizes_.expert_tensor, sizes_.expert);
    for (const MegatronTensor& tensor : model_.megatron_tensors()) {
      if (!InStage(tensor, stage)) continue;
      if (tensor.expert ? !my_experts.contains(*tensor.expert) : rank >= sizes_.tensor) continue;
      const int ranks = tensor.expert ? sizes_.expert_tensor : sizes_.tensor;
      const int64_t share = rank % ranks;
      if (share == 0 || tensor.split_axis) RETURN_IF_ERROR(WriteShare(tensor, share, ranks, file));
      if (share == 0 && tensor.has_extra_state) RETURN_IF_ERROR(WriteExtraState(tensor, file));
    }
    // Only a hybrid stack asks for this one, and also if its embeddings are tied.
    if (stage == sizes_.pipeline - 1 && rank == 0 &&
        UsualStack(model_.config()) == LayerStack::kHybrid) {
      RETURN_IF_ERROR(WriteValue("output_layer._extra_state/shard_0_1", pickle::None(), file));
    }
    return file.Sync();
  }

  const DistMetadata& metadata() const { return metadata_; }

 private:
  bool InStage(const MegatronTensor& tensor, int stage) const {
    if (tensor.placement == Placement::kFirstStage) return stage == 0;
    if (tensor.placement == Placement::kLastStage) return stage == sizes_.pipeline - 1;
    return Share(layers_, stage, sizes_.pipeline).contains(tensor.layer);
  }

  static void AddAxis(int64_t whole, Range part, Chunk& chunk) {
    chunk.whole_shape.push_back(whole);
    chunk.offsets.push_back(part.begin);
    chunk.sizes.push_back(part.size());
  }

  // It has only the axes that go before the rows.
  Chunk StartChunk(const MegatronTensor& tensor) const {
    Chunk chunk{.key = KeyOf(tensor, stacked_),
                .type = tensor.indices
                            ? kTorchInt32
                            : InTorch(model_.MegatronDType(tensor, tensor.pieces.front()))};
    if (stacked_ && tensor.placement == Placement::kLayer) {
      AddAxis(tensor.stacked_layers, Range{0, 1} + tensor.place_in_stack, chunk);
    }
    if (tensor.expert) AddAxis(experts_, Range{0, 1} + *tensor.expert, chunk);
    return chunk;
  }

  absl::Status WriteShare(const MegatronTensor& tensor, int64_t share, int ranks, File& file) {
    const int64_t all_rows =
        tensor.vocabulary ? RoundUp(tensor.rows, kVocabularyMultiple * ranks) : tensor.rows;
    const Range columns = tensor.split_axis == 1 ? Share(tensor.columns, share, ranks)
                                                 : Range{0, std::max<int64_t>(tensor.columns, 1)};
    for (int section = 0; section < tensor.sections; ++section) {
      Range rows = Share(all_rows, section, tensor.sections);
      if (tensor.split_axis == 0) rows = Share(rows.size(), share, ranks) + rows.begin;

      Chunk chunk = StartChunk(tensor);
      AddAxis(all_rows, rows, chunk);
      if (tensor.filter) AddAxis(1, {0, 1}, chunk);
      if (tensor.columns > 0) AddAxis(tensor.columns, columns, chunk);

      const auto produce = [&](ByteSink sink) {
        return model_.Stream(tensor, rows, columns, sink);
      };
      ASSIGN_OR_RETURN(const Range place, SaveTensor(chunk.type, chunk.sizes, produce, file));
      metadata_.AddChunk(chunk, name_, place);
    }
    return absl::OkStatus();
  }

  // Megatron asks for the FP8 state of every linear and norm, even where there is none.
  absl::Status WriteExtraState(const MegatronTensor& tensor, File& file) {
    Chunk chunk = StartChunk(tensor);
    if (chunk.sizes.empty()) AddAxis(1, {0, 1}, chunk);
    const std::string key =
        absl::StrCat(chunk.key.substr(0, chunk.key.rfind("weight")), "_extra_state/shard_",
                     absl::StrJoin(chunk.offsets, "."), "_", absl::StrJoin(chunk.whole_shape, "."));
    return WriteValue(key, pickle::None(), file);
  }

  absl::Status WriteValue(const std::string& key, const pickle::Code& value, File& file) {
    ASSIGN_OR_RETURN(const Range place, SaveValue(pickle::List(value), file));
    metadata_.AddValue(key, name_, place);
    return absl::OkStatus();
  }

  SourceModel& model_;
  ParallelSizes sizes_;
  bool stacked_;
  int64_t layers_;
  int64_t experts_;
  int64_t expert_ranks_;
  std::string name_;  // of the file that is being written
  DistMetadata metadata_;
};

}  // namespace

bool StacksLayers(const DecoderConfig& config) {
  if (config.Has<LatentConfig>() || UsualStack(config) != LayerStack::kGpt) return false;
  // Every layer must have the same tensors, in the same shapes. Gemma 4's two kinds of attention
  // each have a stack of their own.
  std::map<std::string, std::pair<int64_t, int64_t>> shapes;
  return std::ranges::all_of(
      MapMegatronTensors(config, LayerStack::kGpt), [&](const MegatronTensor& tensor) {
        if (tensor.placement != Placement::kLayer) return true;
        const std::pair shape(tensor.rows, tensor.columns);
        return shapes.try_emplace(tensor.StackedKey(), shape).first->second == shape &&
               (tensor.stacked_layers == std::ssize(config.layers) ||
                tensor.name.starts_with("self_attention_"));
      });
}

absl::Status CheckMegatronSizes(const DecoderConfig& config, const ParallelSizes& sizes) {
  if (const ExpertsConfig* experts = config.Find<ExpertsConfig>()) {
    const int count = experts->count;
    const int size = experts->expert.size;
    RETURN_IF_ERROR(CheckSplit("--ep", sizes.expert, {{count, absl::StrCat(count, " experts")}}));
    RETURN_IF_ERROR(
        CheckSplit("--etp", sizes.expert_tensor, {{size, absl::StrCat("an expert of ", size)}}));
  } else if (sizes.expert > 1 || sizes.expert_tensor > 1) {
    return Invalid(sizes.expert > 1 ? "--ep" : "--etp", " must be 1 for a model without experts");
  }
  const int64_t layers = CountMegatronLayers(config, UsualStack(config));
  if (sizes.pipeline > layers) {
    return Invalid("--pp ", sizes.pipeline, " is too many for a model with ", layers,
                   " layers in Megatron");
  }
  return CheckSplit("--tp", sizes.tensor, SplitByTensorRanks(config));
}

absl::Status WriteMegatron(SourceModel& model, const ParallelSizes& sizes,
                           const std::filesystem::path& root) {
  RETURN_IF_ERROR(CheckMegatronSizes(model.config(), sizes));
  RETURN_IF_ERROR(CheckDTypes(model));
  const std::filesystem::path folder = root / kIterationFolder;
  if (mkdir(folder.c_str(), 0777) != 0) return ErrnoError("create", folder.native());

  ShardWriter shards(model, sizes);
  for (int stage = 0; stage < sizes.pipeline; ++stage) {
    for (int64_t rank = 0; rank < shards.writing_ranks(); ++rank) {
      RETURN_IF_ERROR(shards.WriteRank(stage, rank, folder));
    }
  }
  // Where Megatron-Core before 0.19 looks for the common state.
  ASSIGN_OR_RETURN(File common, Create(folder / "common.pt"));
  RETURN_IF_ERROR(SaveValue(CommonState(), common).status());
  RETURN_IF_ERROR(common.Sync());

  RETURN_IF_ERROR(WriteFileAtomically(folder / ".metadata", shards.metadata().Pickle()));
  RETURN_IF_ERROR(
      WriteFileAtomically(folder / "metadata.json",
                          R"({"sharded_backend": "torch_dist", "sharded_backend_version": 1})"));
  return WriteFileAtomically(root / kTrackerFile, "0");
}

}  // namespace chorus::convert
