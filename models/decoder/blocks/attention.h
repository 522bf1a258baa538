// Grouped-query attention, with optional norms on the heads and a gate on the result.
#pragma once

#include "models/decoder/blocks/block.h"

namespace chorus {

class SelfAttention final : public Block {
 public:
  SelfAttention(const BlockContext& context, const AttentionConfig& config);

  void Request(const WeightScope& scope, WeightLoader& loader) override;
  absl::Status Reserve(Workspace& space) override;
  std::vector<KvCacheView> CacheSpecs() const override;
  WeightFormat input_format() const override { return qkv_.weight.format; }
  absl::Status Forward(const BlockStep& step) const override;

 private:
  // This rank's columns of `projected_`.
  struct Columns {
    Range queries;
    Range keys;
    Range values;
    Range gates;
  };

  SplitAxis axis() const { return {config_.heads, config_.head_dim}; }
  SplitAxis queries_and_keys() const { return {config_.query_size() + config_.key_size()}; }
  // A norm over all heads needs them all, so the ranks compute equal shares and gather them.
  bool gathers_heads() const {
    return config_.norms_span_heads && share_.head_count() < config_.heads;
  }
  KvCacheView cache() const;

  absl::Status Project(const Tensor& input, const Tensor& projected) const;
  absl::Status ProjectGathering(const Tensor& input, const Tensor& projected) const;
  void PrepareKeys(const Tensor& projected) const;
  void Copy(const Tensor& from, const Tensor& to) const;

  const AttentionConfig& config_;
  HeadShare share_;
  Columns columns_;
  // Of the layers that attend to one layer's keys, the first in each stage holds a cache of them.
  // In a later stage than that layer's, it fills the cache from a carried copy.
  bool holds_cache_ = true;
  KvCacheView* lent_cache_ = nullptr;
  const CarriedTensors::Slot* carried_keys_ = nullptr;  // and values; not yet rotated

  Projection qkv_;  // if gathers_heads(), only the values
  Projection gathered_share_;
  Norm query_norm_;
  Norm key_norm_;
  OwnedTensor sinks_;
  Projection output_;

  Tensor projected_;
  Tensor gathered_;
  Tensor attended_;
};

}  // namespace chorus
