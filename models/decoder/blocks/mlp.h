// A dense MLP, gated or not: a layer's own, or the expert that every token visits.
#pragma once

#include "models/decoder/blocks/block.h"

namespace chorus {

class Mlp final : public Block {
 public:
  // As in TensorNames.
  struct Names {
    std::string gate;
    std::string up;
    std::string down;
  };

  Mlp(const BlockContext& context, Names names, int size, bool with_bias)
      : Block(context), names_(std::move(names)), axis_{size}, with_bias_(with_bias) {}

  void Request(const std::string& prefix, WeightLoader& loader) override;
  absl::Status Reserve(Workspace& space) override;
  bool takes_tokens_apart() const override { return true; }
  WeightFormat input_format() const override { return up_.weight.format; }
  absl::Status Forward(const BlockStep& step) const override;

 private:
  Names names_;
  SplitAxis axis_;
  bool with_bias_;
  Projection up_;  // with the gate, if there is one
  Projection down_;

  Tensor activated_;
};

}  // namespace chorus
