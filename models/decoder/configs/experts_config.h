// The settings and weights of a mixture of experts.
#pragma once

#include "models/decoder/configs/mlp_config.h"
#include "runtime/expert_ops.h"

namespace chorus {

// Starts the name of an expert's tensor. Where each expert has its own key, its number comes next.
inline constexpr std::string_view kMegatronExperts = "mlp.experts.experts.";
inline constexpr std::string_view kMegatronSharedExpert = "mlp.shared_experts.";

// The defaults are DeepSeek's.
struct ExpertNames {
  bool operator==(const ExpertNames&) const = default;

  std::string router = "mlp.gate";
  // These two are whole names, and empty where the family has none. See RouteOp.
  std::string choice_bias;
  std::string expert_scales;
  std::string experts_by_token;  // likewise: [vocabulary, top_k] integers
  // An expert's own names follow this, its number and a dot. A checkpoint that stacks the experts
  // is shown under these names too.
  std::string experts = "mlp.experts.";
  // Whole names, if the family is published with its experts stacked: [experts, gate then up,
  // inputs] and [experts, inputs, size].
  std::string stacked_gate_up;
  std::string stacked_down;
  // As gpt-oss has them: each matrix is transposed, the outputs of gate and up take turns, and the
  // biases are stacked under the same names with "_bias" added.
  bool stacks_alternate = false;
  std::string shared_switch;  // [1, hidden], if a sigmoid scales the shared expert
  // The projections to and from ExpertsConfig::latent_size.
  std::string to_latent;
  std::string from_latent;
};

// Norms within the block, each of which may be absent.
struct ExpertNorms {
  bool operator==(const ExpertNorms&) const = default;

  NormConfig before_router;
  NormConfig before_experts;
  NormConfig after_experts;  // of their weighted sum
  NormConfig before_shared;
  NormConfig after_shared;
};

// All but those of the experts themselves.
struct ExpertsWeights {
  Module router;
  Weight choice_bias;
  Weight expert_scales;
  Weight experts_by_token;
  Weight shared_switch;
  Module to_latent;
  Module from_latent;
  Module before_router;
  Module before_experts;
  Module after_experts;
  Module before_shared;
  Module after_shared;
};

struct ExpertsConfig {
  using Runner = class MixtureOfExperts;

  ExpertsWeights Declare(const WeightScope& scope) const;
  MlpWeights DeclareExpert(const WeightScope& scope, int index) const;
  void List(const WeightScope& scope, WeightList& list) const;
  static MegatronNorm NormBefore() { return {"pre_mlp_layernorm", "mlp.linear_fc1"}; }
  // Of a routed expert's inputs and results.
  int64_t Width(int64_t hidden) const { return latent_size > 0 ? latent_size : hidden; }

  int count = 0;
  MlpConfig expert{.names = {"gate_proj", "up_proj", "down_proj"}};
  // The expert that every token visits, unless its size is 0.
  MlpConfig shared{.names = {"mlp.shared_experts.gate_proj", "mlp.shared_experts.up_proj",
                             "mlp.shared_experts.down_proj"}};
  RoutingRule routing;
  bool router_bias = false;  // on the logits
  float router_scale = 1;    // likewise
  int latent_size = 0;       // above 0 if the routed experts work on narrower vectors
  int vocab_size = 0;        // above 0 if a table gives each token id its experts
  ExpertNorms norms;
  ExpertNames names;
};

}  // namespace chorus
