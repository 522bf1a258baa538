// Gives latent attention each token's list of keys: from an indexer with a key for each position,
// or as an earlier layer has left it.
#pragma once

#include <optional>

#include "models/decoder/blocks/indexer.h"

namespace chorus {

class KeyChooser {
 public:
  // `latent` has an indexer.
  KeyChooser(const BlockContext& context, const LatentConfig& latent);

  void Request(const LatentWeights& weights, WeightLoader& loader);
  void Reserve(Workspace& space);
  // It comes last among its block's caches. There is none for a layer that borrows its lists.
  std::optional<KvCacheView> CacheSpec() const;

  // As in SparseAttentionOp::chosen, with a column for each place in a list.
  Tensor Choose(const BlockStep& step, const Tensor& query_latents) const;

 private:
  Backend& backend_;
  const RopeTables& ropes_;
  const LatentConfig& latent_;
  const CarriedTensors::Slot& carried_;
  std::optional<Indexer> indexer_;

  Projection to_key_;
  Norm key_norm_;
  Tensor keys_;
};

}  // namespace chorus
