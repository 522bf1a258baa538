// Attention to a short window and to compressed entries, with one key for all heads.
#pragma once

#include <optional>

#include "models/decoder/blocks/compressor.h"
#include "models/decoder/blocks/indexer.h"

namespace chorus {

// The ranks share out the groups of heads, or with more ranks than groups, pieces of their outputs.
// A rank attends with all heads of the groups in which it has a part.
class CompressedAttention final : public Block {
 public:
  CompressedAttention(const BlockContext& context, const CompressedConfig& config);

  void Request(const WeightScope& scope, WeightLoader& loader) override;
  absl::Status Reserve(Workspace& space) override;
  // The window, the compressor's two, and the two of the indexer's compressor.
  std::vector<KvCacheView> CacheSpecs() const override;
  WeightFormat input_format() const override { return down_.weight.format; }
  absl::Status Forward(const BlockStep& step) const override;

 private:
  // Rotates the ends of the heads of `values`.
  void Rotate(const Tensor& values, bool backwards = false) const;
  Tensor Attend(const BlockStep& step, const Tensor& query_latents, const Tensor& queries) const;

  const CompressedConfig& config_;
  int pieces_;      // that a group's outputs are cut into
  SplitAxis axis_;  // all those pieces
  Range heads_;
  EntryCache recent_;
  std::optional<Compressor> compressor_;
  std::optional<Indexer> indexer_;
  std::optional<Compressor> index_compressor_;

  Projection down_;  // the queries' latent, then the key
  Norm query_norm_;
  Norm key_norm_;
  Projection query_up_;
  OwnedTensor sinks_;
  Matrix group_outputs_;  // a part for each of this rank's pieces
  Projection output_;

  Tensor compressed_;
  Tensor queries_;
  Tensor attended_;
  Tensor of_groups_;
};

}  // namespace chorus
