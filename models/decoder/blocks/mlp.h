// A dense MLP, gated or not: a layer's own, or the expert that every token visits.
#pragma once

#include "models/decoder/blocks/block.h"

namespace chorus {

class Mlp final : public Block {
 public:
  Mlp(const BlockContext& context, const MlpConfig& config)
      : Block(context), config_(config), axis_{config.size} {}

  void Request(const WeightScope& scope, WeightLoader& loader) override;
  absl::Status Reserve(Workspace& space) override;
  bool reads_only_input() const override { return true; }
  bool takes_tokens_apart() const override { return true; }
  WeightFormat input_format() const override { return up_.weight.format; }
  absl::Status Forward(const BlockStep& step) const override;

 private:
  const MlpConfig& config_;
  SplitAxis axis_;
  Projection up_;  // with the gate, if there is one
  Projection down_;

  Tensor activated_;
};

}  // namespace chorus
