// Per-layer embeddings: the block that makes all layers' vectors, and the one that takes each in.
#pragma once

#include "models/decoder/blocks/block.h"

namespace chorus {

class LayerInputs final : public Block {
 public:
  LayerInputs(const BlockContext& context, const LayerInputsConfig& config);

  void Request(const WeightScope& scope, WeightLoader& loader) override;
  absl::Status Reserve(Workspace& space) override;
  bool has_output() const override { return false; }
  absl::Status Forward(const BlockStep& step) const override;

 private:
  Range my_vocabulary() const { return parallel_.Mine({config_.vocab_size}); }

  const LayerInputsConfig& config_;
  const CarriedTensors::Slot& inputs_;  // only the rows MyTokens are filled
  Matrix table_;
  Projection projection_;
  Norm norm_;

  Tensor projected_;
};

// Its matrices are small, so every rank holds them whole.
class LayerInputGate final : public Block {
 public:
  LayerInputGate(const BlockContext& context, const LayerInputGateConfig& config);

  void Request(const WeightScope& scope, WeightLoader& loader) override;
  absl::Status Reserve(Workspace& space) override;
  absl::Status Forward(const BlockStep& step) const override;

 private:
  const LayerInputGateConfig& config_;
  const CarriedTensors::Slot& inputs_;
  Projection gate_;
  Projection output_;

  Tensor gated_;
};

}  // namespace chorus
