// A Mamba-2 or Gated DeltaNet layer, which takes the place of attention.
#pragma once

#include "models/decoder/blocks/block.h"

namespace chorus {

class RecurrentMixer final : public Block {
 public:
  RecurrentMixer(const BlockContext& context, const RecurrentConfig& recurrent);

  void Request(const WeightScope& scope, WeightLoader& loader) override;
  absl::Status Reserve(Workspace& space) override;
  int64_t StateFloats() const override { return shape_.state_floats(); }
  WeightFormat input_format() const override { return input_.weight.format; }
  absl::Status Forward(const BlockStep& step) const override;

 private:
  bool is_mamba() const { return whole_.is_mamba(); }
  SplitAxis axis() const { return {whole_.shape.heads, shape_.value_dim}; }
  // This rank's queries, keys and values among all channels.
  std::vector<Range> Channels() const;
  void RequestInput(Module input, WeightLoader& loader);

  const RecurrentConfig& whole_;
  HeadShare share_;
  RecurrentShape shape_;  // this rank's

  Projection input_;  // the channels, the gates, the steps, and any betas
  // The steps and betas of a Gated DeltaNet whose `input_` is quantised, since they usually aren't.
  Projection steps_;
  OwnedTensor conv_weight_;
  OwnedTensor conv_bias_;
  OwnedTensor log_rates_;
  OwnedTensor step_bias_;
  OwnedTensor skip_;
  Norm norm_;
  Projection output_;

  Tensor projected_;
  Tensor scratch_;
  Tensor mixed_;
};

}  // namespace chorus
