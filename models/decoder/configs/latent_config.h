// The settings and weights of multi-head latent attention.
#pragma once

#include <optional>

#include "models/decoder/configs/indexer_config.h"

namespace chorus {

// transformers gives the latents' norms this, whatever rms_norm_eps is.
inline constexpr float kLatentEpsilon = 1e-6F;

struct LatentWeights {
  Module query_down;  // these two are absent without a query rank
  Module query_norm;
  Module query_up;
  Module latent_down;  // the latent, then the rotated key
  Module latent_norm;
  Module latent_up;  // each head's key, then its value
  Module output;
  IndexerWeights indexer;  // these three are absent unless the layer chooses its keys
  Module index_key;
  Module index_key_norm;
};

// The last rope_dim of head_dim are rotated, and all heads share that part of the key.
struct LatentConfig {
  using Runner = class LatentAttention;

  LatentWeights Declare(const WeightScope& scope) const;
  void List(const WeightScope& scope, WeightList& list) const;
  static MegatronNorm NormBefore() { return {"input_layernorm", "self_attention.linear_qkv"}; }
  // The part of a query or key that isn't rotated.
  int64_t plain_dim() const { return head_dim - rope_dim; }
  bool operator==(const LatentConfig&) const = default;

  int heads = 0;
  int head_dim = 0;
  int query_rank = 0;  // 0 for queries that come straight from the hidden state
  int latent_rank = 0;
  int rope_dim = 0;
  int value_dim = 0;
  float scale = 1;
  int rope = 0;  // in DecoderConfig::ropes
  bool rope_interleaved = true;
  bool biases = false;  // on the two down projections and the output
  float norm_epsilon = kLatentEpsilon;
  // With one, a token attends only to the positions that it chooses. It needs a query rank.
  std::optional<IndexerConfig> indexer;
  bool borrows_choice = false;  // from the latest layer that doesn't, and so has no indexer weights
};

}  // namespace chorus
