// Grouped-query attention, with optional norms on the heads and a gate on the result.
#pragma once

#include "models/decoder/blocks/block.h"

namespace chorus {

class SelfAttention final : public Block {
 public:
  SelfAttention(const BlockContext& context, const LayerConfig& layer)
      : Block(context), layer_(layer), share_(config_.heads, config_.kv_heads, parallel_) {}

  void Request(const std::string& prefix, WeightLoader& loader) override;
  absl::Status Reserve(Workspace& space) override;
  std::optional<KvCacheView> CacheSpec() const override;
  WeightFormat input_format() const override { return qkv_.weight.format; }
  absl::Status Forward(const BlockStep& step) const override;

 private:
  SplitAxis axis() const { return {config_.heads, config_.head_dim}; }

  LayerConfig layer_;
  HeadShare share_;
  Projection qkv_;  // the gates follow the values
  Norm query_norm_;
  Norm key_norm_;
  Projection output_;

  Tensor projected_;
  Tensor attended_;
};

}  // namespace chorus
