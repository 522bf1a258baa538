// Multi-head latent attention: all heads' keys and values are projections of one short vector.
#pragma once

#include <optional>

#include "models/decoder/blocks/key_chooser.h"

namespace chorus {

class LatentAttention final : public Block {
 public:
  LatentAttention(const BlockContext& context, const LatentConfig& latent)
      : Block(context),
        latent_(latent),
        absorbed_(context.cache_latents || latent.indexer),
        heads_(parallel_.Mine({latent.heads})) {
    if (latent.indexer) chooser_.emplace(context, latent);
  }

  void Request(const WeightScope& scope, WeightLoader& loader) override;
  absl::Status Reserve(Workspace& space) override;
  std::vector<KvCacheView> CacheSpecs() const override;
  WeightFormat input_format() const override { return down_.weight.format; }
  absl::Status Forward(const BlockStep& step) const override;

 private:
  struct Inputs {
    Tensor query_source;
    Tensor latent;  // not yet normalised
    Tensor rotated_key;
  };

  SplitAxis axis() const { return {latent_.heads, latent_.value_dim}; }
  KvCacheView cache() const;
  int absorbed_dim() const { return latent_.latent_rank + latent_.rope_dim; }
  // In the place of cache(), where keys are chosen.
  EntryCache entries() const { return AttendedEntries(context_, absorbed_dim(), latent_.rope_dim); }

  void RequestUpProjections(const Weight& up, WeightLoader& loader);
  void AttendToLatents(const BlockStep& step, const Inputs& inputs, const Tensor& output) const;
  void AttendToHeads(const BlockStep& step, const Inputs& inputs, const Tensor& output) const;
  void Attend(const BlockStep& step, const Tensor& output,
              const LatentExpansion& expansion = {}) const;
  void AttendToChosen(const BlockStep& step, const Tensor& chosen, const Tensor& output) const;

  const LatentConfig& latent_;
  // If so, the cache holds that vector: the keys' projection is applied to the queries instead, and
  // the values' to the result. Otherwise it holds every head's key and value.
  bool absorbed_;
  Range heads_;
  std::optional<KeyChooser> chooser_;

  Projection down_;  // the queries' latent, if any, the keys' and values', and the rotated key
  Norm query_norm_;
  Norm latent_norm_;
  Projection query_up_;
  Projection key_up_;  // if absorbed, these two have a part for each head, and this is transposed
  Projection value_up_;
  Projection output_;

  Tensor compressed_;
  Tensor qkv_;
  Tensor unplaced_;  // queries or keys, before they take their places in `qkv_`
  Tensor attended_latents_;
  Tensor attended_;
};

}  // namespace chorus
