#include "models/megatron/legacy.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "models/config/config_reader.h"
#include "models/megatron/settings.h"
#include "models/megatron/tensor_map.h"
#include "parallel/mesh.h"
#include "util/status.h"

namespace chorus {
namespace {

constexpr std::string_view kRankFile = "model_optim_rng.pt";

// The tensors of one virtual stage, whose layers count from 0.
using Stage = std::map<std::string, SavedTensor>;

absl::StatusOr<File> OpenRankFile(const std::filesystem::path& path) {
  if (!PathExists(path)) return Invalid("the shard ", path.string(), " is missing");
  return File::OpenToRead(path);
}

absl::Status AddTensor(const TorchArchive& archive, const PyValue& value, size_t file,
                       SavedTensor& tensor) {
  ASSIGN_OR_RETURN(const TensorView view, archive.View(value));
  if (tensor.shards.empty()) {
    tensor = {.dtype = view.dtype, .shape = view.sizes};
  } else if (tensor.dtype != view.dtype || tensor.shape != view.sizes) {
    return Invalid("its shape or type differs from that on the other TP ranks");
  }
  tensor.shards.push_back({.file = file, .sizes = view.sizes, .view = view});
  return absl::OkStatus();
}

// What one rank of a pipeline stage has that no earlier one has.
struct Holdings {
  bool dense = false;
  Range experts;
};

struct LocalExpert {
  std::string_view layer;  // the start of the key
  uint32_t number = 0;
  std::string tensor;  // as in "linear_fc1.weight"
};

// A SequentialMLP has "local_experts.3.linear_fc1.weight", and a grouped one "linear_fc1.weight3".
std::optional<LocalExpert> ParseExpertKey(std::string_view key) {
  constexpr std::string_view kModule = "mlp.experts.";
  const size_t start = key.find(kModule);
  if (start == std::string_view::npos) return std::nullopt;
  LocalExpert expert{.layer = key.substr(0, start)};
  std::string_view rest = key.substr(start + kModule.size());
  std::string_view number;
  if (absl::ConsumePrefix(&rest, "local_experts.")) {
    number = rest.substr(0, rest.find('.'));
    expert.tensor = absl::StripPrefix(rest.substr(number.size()), ".");
  } else {
    number = rest.substr(rest.find_last_not_of("0123456789") + 1);
    expert.tensor = absl::StripSuffix(rest, number);
  }
  if (!absl::SimpleAtoi(number, &expert.number)) return std::nullopt;
  return expert;
}

// The key that singleton_local_shards would give it; empty if the tensor is not wanted.
absl::StatusOr<std::string> StageKey(std::string_view key, const Holdings& holdings) {
  const std::optional<LocalExpert> expert = ParseExpertKey(key);
  if (!expert) return std::string(holdings.dense ? key : "");
  if (holdings.experts.size() == 0) return std::string();
  if (expert->number >= holdings.experts.size()) {
    return Invalid("tensor ", key, ": the saved arguments give a rank only ",
                   holdings.experts.size(), " experts");
  }
  return absl::StrCat(expert->layer, kMegatronExperts, holdings.experts.begin + expert->number, ".",
                      expert->tensor);
}

// Adds one rank's shards to the virtual stages of its pipeline rank.
absl::Status AddRank(const File& file, size_t file_number, const Holdings& holdings,
                     std::vector<Stage>& stages) {
  ASSIGN_OR_RETURN(const TorchArchive archive, TorchArchive::Open(file));
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const std::string name = stages.size() == 1 ? "model" : absl::StrCat("model", stage);
    const PyValue& model = archive.root().Get(name);
    if (model.kind == PyValue::Kind::kNone) return Invalid("it has no entry \"", name, "\"");
    if (model.Get("language_model").kind != PyValue::Kind::kNone) {
      return Unsupported("chorus does not read the layout from before Megatron Core");
    }
    for (size_t i = 0; i < model.items.size(); i += 2) {
      if (model[i + 1].kind == PyValue::Kind::kNone) continue;
      ASSIGN_OR_RETURN(const std::string key, StageKey(WeightKey(model[i].Text()), holdings));
      if (key.empty()) continue;
      RETURN_IF_ERROR(Annotate(AddTensor(archive, model[i + 1], file_number, stages[stage][key]),
                               absl::StrCat("tensor ", model[i].Text())));
    }
  }
  return absl::OkStatus();
}

// Moves the stage's tensors to `model`, numbering its layers from `layers`, which it then advances.
absl::Status AppendStage(Stage& stage, const ParallelSizes& sizes, int64_t& layers,
                         SavedModel& model) {
  const int64_t first_layer = layers;
  for (auto& [local_key, tensor] : stage) {
    const bool expert = absl::StrContains(local_key, kMegatronExperts);
    if (std::ssize(tensor.shards) != (expert ? sizes.expert_tensor : sizes.tensor)) {
      return Invalid(model.files[tensor.shards[0].file].string(), ": tensor ", local_key,
                     " is not on every ", expert ? "ETP" : "TP", " rank");
    }
    std::string key = local_key;
    std::string_view rest = local_key;
    uint32_t layer = 0;
    if (absl::ConsumePrefix(&rest, kMegatronLayers) && absl::StrContains(rest, '.') &&
        absl::SimpleAtoi(rest.substr(0, rest.find('.')), &layer)) {
      key = absl::StrCat(kMegatronLayers, first_layer + layer, rest.substr(rest.find('.')));
      layers = std::max(layers, first_layer + layer + 1);
    }
    // A later stage may hold a copy of the embedding.
    model.tensors.try_emplace(key, std::move(tensor));
  }
  return absl::OkStatus();
}

ParallelSizes ReadSizes(ConfigReader& settings, int experts) {
  ParallelSizes sizes{.tensor = settings.Count("tensor_model_parallel_size"),
                      .pipeline = settings.Count("pipeline_model_parallel_size")};
  if (experts == 0) return sizes;
  sizes.expert = settings.Count("expert_model_parallel_size", 1);
  sizes.expert_tensor = settings.Count("expert_tensor_parallel_size", sizes.tensor);
  if (experts % sizes.expert != 0) {
    settings.Refuse("expert_model_parallel_size", "it must divide num_experts");
  }
  if (sizes.tensor % sizes.expert_tensor != 0) {
    settings.Refuse("expert_tensor_parallel_size",
                    "unless it divides TP, ranks with different weights write the same file");
  }
  return sizes;
}

// `rank` counts within the stage. A suffix is left out if its size is 1.
std::string RankFolder(const ParallelSizes& sizes, int stage, int64_t rank) {
  std::string name = absl::StrFormat("mp_rank_%02d", rank % sizes.tensor);
  if (sizes.pipeline > 1) absl::StrAppendFormat(&name, "_%03d", stage);
  if (sizes.expert > 1) {
    absl::StrAppendFormat(&name, "_%03d", rank / sizes.expert_tensor % sizes.expert);
  }
  return name;
}

}  // namespace

std::filesystem::path FirstRankFolder(const std::filesystem::path& folder) {
  std::filesystem::path first;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::filesystem::path& path = entry->path();
    if (path.filename().string().starts_with("mp_rank_") && (first.empty() || path < first)) {
      first = path;
    }
  }
  return first;
}

absl::StatusOr<Json> ReadLegacyArguments(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const File file, OpenRankFile(FirstRankFolder(folder) / kRankFile));
  ASSIGN_OR_RETURN(const TorchArchive archive, Annotate(TorchArchive::Open(file), file.name()));
  return Annotate(SettingsFromArguments(archive.root().Get("args")), file.name());
}

absl::StatusOr<SavedModel> IndexLegacy(const std::filesystem::path& folder, const Json& arguments) {
  constexpr int kMaxVirtualStages = 4096;
  ConfigReader settings(arguments, folder.string() + ": the saved argument ");
  const int experts = settings.Count("num_experts", 0, /*least=*/0);
  const ParallelSizes sizes = ReadSizes(settings, experts);
  const int virtual_stages = settings.Count("virtual_pipeline_model_parallel_size", 1);
  if (virtual_stages > kMaxVirtualStages) {
    settings.Refuse("virtual_pipeline_model_parallel_size", "the limit is 4096");
  }
  const bool tied = !settings.Flag("untie_embeddings_and_output_weights", true);
  RETURN_IF_ERROR(settings.status());

  SavedModel model{.rank_local = true};
  std::vector<std::vector<Stage>> pipeline;
  const int64_t expert_ranks = int64_t{sizes.expert} * sizes.expert_tensor;
  for (int pp_rank = 0; pp_rank < sizes.pipeline; ++pp_rank) {
    std::vector<Stage>& stages = pipeline.emplace_back(virtual_stages);
    for (int64_t rank = 0; rank < std::max<int64_t>(sizes.tensor, expert_ranks); ++rank) {
      Holdings holdings{.dense = rank < sizes.tensor};
      if (rank < expert_ranks) {
        holdings.experts = Share(experts, rank / sizes.expert_tensor, sizes.expert);
      }
      ASSIGN_OR_RETURN(const File file,
                       OpenRankFile(folder / RankFolder(sizes, pp_rank, rank) / kRankFile));
      RETURN_IF_ERROR(Annotate(AddRank(file, model.files.size(), holdings, stages), file.name()));
      model.files.emplace_back(file.name());
    }
  }
  // A token passes every rank's first virtual stage, then every rank's second.
  int64_t layers = 0;
  for (int stage = 0; stage < virtual_stages; ++stage) {
    for (std::vector<Stage>& stages : pipeline) {
      RETURN_IF_ERROR(AppendStage(stages[stage], sizes, layers, model));
    }
  }
  if (tied) model.tensors.erase("output_layer.weight");  // the last stage's copy
  return model;
}

}  // namespace chorus
