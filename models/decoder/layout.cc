#include "models/decoder/layout.h"

#include <algorithm>
#include <cmath>

#include "util/status.h"

namespace chorus {
namespace {

struct TensorLimit {
  int ranks;
  const char* unit;
};

// Every rank needs one of each thing that is shared out.
TensorLimit MostTensorRanks(const DecoderConfig& config) {
  std::vector<TensorLimit> limits;
  for (const auto* block : config.All<AttentionConfig>())
    limits.push_back({block->heads, "attention heads"});
  for (const auto* block : config.All<LatentConfig>())
    limits.push_back({block->heads, "attention heads"});
  for (const auto* block : config.All<CompressedConfig>())
    limits.push_back({block->heads, "attention heads"});
  limits.push_back({config.hidden_size, "hidden dimensions"});
  limits.push_back({config.vocab_size, "tokens"});
  for (const auto* block : config.All<RecurrentConfig>())
    limits.push_back({block->shape.heads, "recurrent heads"});
  for (const auto* block : config.All<MlpConfig>())
    limits.push_back({block->size, "MLP dimensions"});
  for (const auto* block : config.All<ExpertsConfig>()) {
    if (block->shared.size > 0)
      limits.push_back({block->shared.size, "dimensions in its shared expert"});
  }
  return std::ranges::min(limits, {}, &TensorLimit::ranks);
}

absl::Status CheckExperts(const DecoderConfig& config, const ParallelSizes& sizes) {
  const ExpertsConfig* experts = config.Find<ExpertsConfig>();
  if (experts == nullptr) {
    if (sizes.expert * sizes.expert_tensor == 1) return absl::OkStatus();
    return Invalid("--ep and --etp split experts, and this model has none; use --tp or --pp");
  }
  if (sizes.expert > experts->count) {
    return Invalid("--ep ", sizes.expert, " is too many for a model with ", experts->count,
                   " experts: every rank needs one; --etp splits each expert further");
  }
  if (const int64_t most =
          std::min<int64_t>(experts->expert.size, experts->Width(config.hidden_size));
      sizes.expert_tensor > most) {
    return Invalid("--etp ", sizes.expert_tensor, " is too many for experts of ", most,
                   " dimensions: every rank needs one");
  }
  return absl::OkStatus();
}

// --quantize chooses the head's bits by this count, so changing it can change a model's results.
struct RowCounter {
  int64_t operator()(const AttentionConfig& block) const {
    return 2 * (block.query_size() + block.key_size());
  }
  int64_t operator()(const LatentConfig& block) const {
    return int64_t{4} * block.heads * block.head_dim;
  }
  int64_t operator()(const CompressedConfig& block) const {
    return int64_t{3} * block.groups * block.group_rank;
  }
  int64_t operator()(const RecurrentConfig& block) const {
    return attention != nullptr ? (*this)(*attention) : 3 * block.shape.value_size();
  }
  int64_t operator()(const MlpConfig& block) const {
    return int64_t{block.gated() ? 3 : 2} * block.size;
  }
  int64_t operator()(const ExpertsConfig& block) const {
    if (experts == Experts::kAll) return block.count * (*this)(block.expert);
    return block.routing.top_k * (*this)(block.expert) + (*this)(block.shared);
  }
  int64_t operator()(const LayerInputsConfig& block) const { return block.columns(); }
  int64_t operator()(const LayerInputGateConfig& block) const { return int64_t{2} * block.size; }

  Experts experts;
  const AttentionConfig* attention;  // a hybrid model's mixers are all about this large
};

}  // namespace

absl::Status CheckLayout(const DecoderConfig& config, const ParallelSizes& sizes) {
  const TensorLimit most = MostTensorRanks(config);
  const auto advice = [&] {
    return absl::StrCat("; give up to --tp ", most.ranks, " and --pp ", config.layers.size(),
                        ", with any multiple of their product as the number of ranks");
  };
  if (sizes.tensor > most.ranks) {
    return Invalid("--tp ", sizes.tensor, " is too many for a model with ", most.ranks, " ",
                   most.unit, ": every rank needs one", advice());
  }
  if (sizes.pipeline > std::ssize(config.layers)) {
    return Invalid("--pp ", sizes.pipeline, " is too many for a model with ", config.layers.size(),
                   " layers: every stage needs one", advice());
  }
  if (const auto* block = config.Find<CompressedConfig>();
      block != nullptr && block->group_rank % block->PiecesFor(sizes.tensor) != 0) {
    return Invalid("--tp ", sizes.tensor, " cuts each of ", block->groups, " groups of heads into ",
                   block->PiecesFor(sizes.tensor), " pieces, which does not divide o_lora_rank (",
                   block->group_rank, "); give up to --tp ", block->groups);
  }
  return CheckExperts(config, sizes);
}

int64_t RoughRows(const DecoderConfig& config, Experts experts) {
  const RowCounter counter{experts, config.Find<AttentionConfig>()};
  int64_t rows = 0;
  for (const LayerConfig& layer : config.layers) {
    for (const BlockConfig& block : layer.blocks) rows += std::visit(counter, block.kind);
  }
  return rows;
}

Range StageLayers(const DecoderConfig& config, int stage, int stages) {
  const int64_t layers = std::ssize(config.layers);
  const double layer_cost = 1.0 * RoughRows(config, Experts::kOfOneToken) / layers;
  // Prompt tokens skip the head, so it counts half.
  const double per_stage = (layers + config.vocab_size / layer_cost / 2) / stages;
  const auto last = std::clamp<int64_t>(std::llround(layers - (stages - 1) * per_stage), 1,
                                        layers - (stages - 1));
  if (stage + 1 == stages) return {layers - last, layers};
  return Share(layers - last, stage, stages - 1);
}

}  // namespace chorus
