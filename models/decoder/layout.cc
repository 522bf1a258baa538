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
  std::vector<TensorLimit> limits = {{config.heads, "attention heads"},
                                     {config.hidden_size, "hidden dimensions"},
                                     {config.vocab_size, "tokens"}};
  if (config.recurrent) limits.push_back({config.recurrent->shape.heads, "recurrent heads"});
  if (!std::ranges::all_of(config.layers, &LayerConfig::sparse)) {
    limits.push_back({config.mlp_size, "MLP dimensions"});
  }
  if (config.experts && config.experts->shared_size > 0) {
    limits.push_back({config.experts->shared_size, "dimensions in its shared expert"});
  }
  return std::ranges::min(limits, {}, &TensorLimit::ranks);
}

absl::Status CheckExperts(const DecoderConfig& config, const ParallelSizes& sizes) {
  if (!config.experts) {
    if (sizes.expert * sizes.expert_tensor == 1) return absl::OkStatus();
    return Invalid("--ep and --etp split experts, and this model has none; use --tp or --pp");
  }
  if (sizes.expert > config.experts->count) {
    return Invalid("--ep ", sizes.expert, " is too many for a model with ", config.experts->count,
                   " experts: every rank needs one; --etp splits each expert further");
  }
  if (const int most = std::min(config.experts->size, config.hidden_size);
      sizes.expert_tensor > most) {
    return Invalid("--etp ", sizes.expert_tensor, " is too many for experts of ", most,
                   " dimensions: every rank needs one");
  }
  return absl::OkStatus();
}

// The rows of the hidden size that a token is multiplied by in a layer, roughly.
double LayerCost(const DecoderConfig& config) {
  const ExpertsConfig* experts = config.experts ? &*config.experts : nullptr;
  const double mlp_size = experts == nullptr
                              ? config.mlp_size
                              : 1.0 * experts->routing.top_k * experts->size + experts->shared_size;
  return 2.0 * (config.heads + config.kv_heads) * config.head_dim +
         (config.names.gate.empty() ? 2.0 : 3.0) * mlp_size;
}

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
  return CheckExperts(config, sizes);
}

Range StageLayers(const DecoderConfig& config, int stage, int stages) {
  const int64_t layers = std::ssize(config.layers);
  // Prompt tokens skip the head, so it counts half.
  const double per_stage = (layers + config.vocab_size / LayerCost(config) / 2) / stages;
  const auto last = std::clamp<int64_t>(std::llround(layers - (stages - 1) * per_stage), 1,
                                        layers - (stages - 1));
  if (stage + 1 == stages) return {layers - last, layers};
  return Share(layers - last, stage, stages - 1);
}

}  // namespace chorus
