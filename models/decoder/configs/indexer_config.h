// The settings and weights of an indexer, which chooses the entries that each token attends to.
#pragma once

#include "models/decoder/weight.h"

namespace chorus {

// Its keys are the business of the block that has it.
struct IndexerWeights {
  Module queries;  // from the attention's query latent
  Module head_weights;
};

struct IndexerConfig {
  // `scope` is the indexer's own.
  IndexerWeights Declare(const WeightScope& scope, int query_rank) const;
  bool operator==(const IndexerConfig&) const = default;

  int heads = 0;
  int head_dim = 0;
  int count = 0;  // of the entries that it chooses
  bool rope_interleaved = true;
};

inline constexpr std::string_view kMegatronIndexer = "self_attention.core_attention.indexer.";

// A matrix that every rank holds whole, in Megatron too.
Module ReplicatedLinear(const WeightScope& scope, std::string_view name, int64_t rows,
                        int64_t columns, std::string megatron,
                        MatrixRole role = MatrixRole::kProjection);

}  // namespace chorus
