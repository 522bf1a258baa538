// Turns each group of positions into one cache entry, in the step of the group's last token.
//
// Until then, the group's inputs wait in a cache with a window. So a sequence has no state outside
// its blocks, and prefixes and drafts need nothing more.
#pragma once

#include "models/decoder/blocks/block.h"
#include "runtime/entry_cache.h"

namespace chorus {

class Compressor {
 public:
  // `entries` is the cache that it fills. The other two outlive this.
  Compressor(const BlockContext& context, const CompressedConfig& config,
             const EntryCache& entries);

  void Request(const CompressorWeights& weights, WeightLoader& loader);
  void Reserve(Workspace& space);
  // Adds that of its inputs, and then that of its entries.
  void AddCacheSpecs(std::vector<KvCacheView>& specs) const;

  // `caches` are those two. Returns the second, up to date.
  EntryCache Run(const BlockStep& step, std::span<const KvCacheView, 2> caches) const;

 private:
  const BlockContext& context_;
  const CompressedConfig& config_;
  EntryCache entries_;
  EntryCache inputs_;

  Projection projection_;  // the values, then the logits
  OwnedTensor logit_bias_;
  Norm norm_;

  Tensor projected_;
  Tensor pooled_;
};

}  // namespace chorus
