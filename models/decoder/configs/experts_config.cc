#include "models/decoder/configs/experts_config.h"

#include "absl/strings/str_cat.h"

namespace chorus {

ExpertsWeights ExpertsConfig::Declare(const WeightScope& scope) const {
  const auto norm = [&](const NormConfig& config, const char* megatron) {
    return scope.Norm(config, scope.hidden, {megatron});
  };
  ExpertsWeights weights{
      .router = scope.Linear({.segments = {scope.Rows(names.router, count)},
                              .columns = scope.hidden,
                              .role = MatrixRole::kDelicate,
                              .megatron = {.name = "mlp.router"}},
                             router_bias),
      .choice_bias = scope.Vector(names.choice_bias, count,
                                  {.name = "mlp.router.expert_bias", .always_fp32 = true}),
      .expert_scales =
          scope.Vector(names.expert_scales, count, {.name = "mlp.router.per_expert_scale"}),
      .before_router = norm(norms.before_router, ""),
      .before_experts = norm(norms.before_experts, "pre_mlp_layernorm"),
      .after_experts = norm(norms.after_experts, "mlp.post_moe_layernorm"),
      .before_shared = norm(norms.before_shared, "pre_shared_expert_layernorm"),
      .after_shared = norm(norms.after_shared, "mlp.post_shared_expert_layernorm")};
  weights.router.weight.megatron.has_extra_state = false;
  weights.before_router.weight.megatron = {.name = "mlp.router.scale"};
  weights.router.bias.fp32 = true;
  if (shared.size > 0 && !names.shared_switch.empty()) {
    weights.shared_switch = {.segments = {scope.Rows(names.shared_switch + ".weight", 1)},
                             .columns = scope.hidden,
                             .role = MatrixRole::kDelicate,
                             .megatron = {.name = "mlp.shared_experts.gate_weight"}};
  }
  if (vocab_size > 0) {
    weights.experts_by_token = {.segments = {scope.Rows(names.experts_by_token, vocab_size)},
                                .columns = routing.top_k,
                                .fp32 = true,
                                .role = MatrixRole::kDelicate,
                                .megatron = {.name = "mlp.router.tid2eid", .indices = true}};
  }
  if (latent_size == 0) return weights;
  weights.to_latent = scope.Linear({.segments = {scope.Rows(names.to_latent, latent_size)},
                                    .columns = scope.hidden,
                                    .megatron = {.name = "mlp.fc1_latent_proj"}},
                                   shared.biases);
  weights.from_latent = scope.Linear({.segments = {scope.Rows(names.from_latent, scope.hidden)},
                                      .columns = latent_size,
                                      .megatron = {.name = "mlp.fc2_latent_proj"}},
                                     shared.biases);
  return weights;
}

MlpWeights ExpertsConfig::DeclareExpert(const WeightScope& scope, int index) const {
  MlpWeights weights =
      expert.Declare({absl::StrCat(scope.prefix, names.experts, index, "."), Width(scope.hidden)},
                     kMegatronExperts);
  for (Module* module : {&weights.up, &weights.down})
    module->weight.megatron.expert = module->bias.megatron.expert = index;
  return weights;
}

void ExpertsConfig::List(const WeightScope& scope, WeightList& list) const {
  const auto [router, choice_bias, expert_scales, experts_by_token, shared_switch, to_latent,
              from_latent, before_router, before_experts, after_experts, before_shared,
              after_shared] = Declare(scope);
  list.Add(before_router, router, choice_bias, expert_scales, experts_by_token, before_experts,
           to_latent);
  for (int index = 0; index < count; ++index) {
    const auto [up, down] = DeclareExpert(scope, index);
    list.Add(up, down);
  }
  list.Add(from_latent, after_experts);
  if (shared.size == 0) return;
  const auto [up, down] = shared.Declare(scope, kMegatronSharedExpert);
  list.Add(before_shared, up, down, shared_switch, after_shared);
}

}  // namespace chorus
