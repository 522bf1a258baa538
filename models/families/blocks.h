// Reads and checks the settings of the blocks that take the place of Llama's: experts for its MLP,
// and recurrent layers for its attention.
#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "models/config/config_reader.h"
#include "models/families/common.h"

namespace chorus {

// A whole number in a config, and what transformers assumes without it.
struct Setting {
  std::string_view key;
  int fallback = 0;
};

struct ExpertSettings {
  Setting count;  // num_local_experts may stand in for its key
  Setting size;
  int top_k = 0;  // the fallback of num_experts_per_tok
  bool may_be_none = false;
  std::string_view top_k_key = "num_experts_per_tok";
};

// Experts behind a softmax router whose chosen scores are normalised.
void ReadExperts(ConfigReader& config, const ExpertSettings& settings, ExpertsConfig& experts);

struct GroupedRouting {
  int groups = 1;
  int top_groups = 1;
  double scale = 1;
};
// DeepSeek's router: sigmoid scores, a bias for choosing, and groups of experts.
void ReadGroupedRouting(ConfigReader& config, const GroupedRouting& defaults,
                        ExpertsConfig& experts);
// `n_shared_experts`, which act as one that is as many times as large.
void ReadSharedExperts(ConfigReader& config, ExpertsConfig& experts);

// Puts the experts, unless there are none, in the layers that `is_sparse` picks by number.
void PlaceExperts(
    LlamaParts& parts, absl::FunctionRef<bool(int)> is_sparse = [](int) { return true; });
// In every `decoder_sparse_step`-th layer that `mlp_only_layers` does not name.
void PlaceExpertsByStep(ConfigReader& config, LlamaParts& parts);
// In the layers that `mlp_layer_types` names, or without that list from `first_sparse` on.
void PlaceExpertsByType(ConfigReader& config, int first_sparse, LlamaParts& parts);

// Marks the recurrent layers that `layer_types` names. Without that list, all are recurrent but
// every `attention_interval`-th, if that isn't 0. Returns whether there are any.
bool ReadRecurrentLayers(ConfigReader& config, int attention_interval, LlamaParts& parts);

struct RecurrentSettings {
  RecurrenceRule rule = RecurrenceRule::kMamba2;
  Setting heads;
  Setting key_heads;
  Setting key_dim;
  Setting conv_width;
  std::string_view activation_key = "hidden_act";
};

// `value_dim` is the caller's to read, since families derive it in different ways.
RecurrentShape ReadRecurrentShape(ConfigReader& config, const RecurrentSettings& settings,
                                  int value_dim);

// Mamba's `time_step_limit`.
void ReadStepLimit(ConfigReader& config, std::string_view key, RecurrentConfig& mamba);

// A null is false to transformers, and silence is true.
bool ReadUsualFlag(ConfigReader& config, std::string_view key);

}  // namespace chorus
