// A router, the experts that it chooses from, and perhaps one that every token visits.
#pragma once

#include "models/decoder/blocks/mlp.h"

namespace chorus {

// The ranks of a tensor-parallel group each route a piece of their step's tokens.
class MixtureOfExperts final : public Block {
 public:
  MixtureOfExperts(const BlockContext& context, const ExpertsConfig& experts);

  void Request(const WeightScope& scope, WeightLoader& loader) override;
  absl::Status Reserve(Workspace& space) override;
  bool serves_other_ranks() const override { return !ranks_.alone(); }
  bool reads_only_input() const override { return experts_.vocab_size == 0; }
  absl::Status Forward(const BlockStep& step) const override;

 private:
  // Whether the routed experts' sum is normalised or projected before the shared one's is added.
  bool finishes_routed() const { return after_experts_ || experts_.latent_size > 0; }

  void RequestRouter(const ExpertsWeights& weights, WeightLoader& loader);
  void RequestExperts(const WeightScope& scope, WeightLoader& loader);
  // `input` itself without a norm. The result lasts until the next call.
  Tensor Normalized(const Norm& norm, const Tensor& input) const;
  absl::Status RunShared(BlockStep step, const Tensor& output) const;
  void ChooseRoutes(const BlockStep& step, const Tensor& logits, std::span<Route> routes) const;
  Tensor ExpertInputs(const Tensor& inputs) const;
  absl::Status RunExperts(const ExpertParallel::Visitors& visitors) const;
  void FinishRouted(const Tensor& routed, const Tensor& shared, const Tensor& output) const;

  const ExpertsConfig& experts_;
  ExpertParallel& ranks_;
  SplitAxis axis_;
  Range mine_;

  Projection router_;  // a last row switches the shared expert, if it has a switch
  OwnedTensor logit_bias_;
  OwnedTensor choice_bias_;
  OwnedTensor expert_scales_;
  OwnedTensor experts_by_token_;
  Projection to_latent_;
  Projection up_;  // these two have a part for each of this rank's experts
  Projection down_;
  Projection from_latent_;
  std::optional<Mlp> shared_;
  Norm before_router_;
  Norm before_experts_;
  Norm after_experts_;
  Norm before_shared_;
  Norm after_shared_;

  Tensor normed_;
  Tensor logits_;
  std::span<Route> routes_;
  Tensor latent_inputs_;
  SortedRoutes sorted_;
  Tensor activated_;
  Tensor latent_results_;
  Tensor shared_output_;
};

}  // namespace chorus
