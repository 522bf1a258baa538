// Chooses the entries that each token attends to. Every rank computes all of it, so the ranks agree
// without a collective.
#pragma once

#include "models/decoder/blocks/block.h"
#include "models/decoder/configs/indexer_config.h"
#include "runtime/entry_cache.h"

namespace chorus {

class Indexer {
 public:
  // A key stands for `rate` positions. The rotated part of a head starts at `rotated_from`.
  Indexer(const BlockContext& context, const IndexerConfig& config, int rate, int rotated_from);

  void Request(const IndexerWeights& weights, WeightLoader& loader);
  void Reserve(Workspace& space);

  // The block that has the indexer asks for this cache, and fills it.
  const EntryCache& keys() const { return keys_; }
  // Room for the result, for a block that doesn't keep it.
  Tensor Lists(int64_t tokens) const { return lists_.FirstRows(tokens); }

  // Fills `chosen`, once the step's keys are in `cache`.
  void Choose(const BlockStep& step, const Tensor& query_latents, const Tensor& rope_table,
              const KvCacheView& cache, const Tensor& chosen) const;

 private:
  Backend& backend_;
  const IndexerConfig& config_;
  EntryCache keys_;
  int rotated_from_;
  int64_t most_entries_;

  Projection query_up_;
  Projection weigh_;

  Tensor queries_;
  Tensor head_weights_;
  Tensor scores_;
  Tensor lists_;
};

// A cache of the keys that attention reads, whose last `rope_dim` dimensions are rotated.
EntryCache AttendedEntries(const BlockContext& context, int dim, int rope_dim);

}  // namespace chorus
