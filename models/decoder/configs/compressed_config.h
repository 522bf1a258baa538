// The settings and weights of compressed attention, in which a token sees a short window, and
// entries that each stand for a group of earlier positions.
#pragma once

#include <optional>

#include "models/decoder/configs/indexer_config.h"

namespace chorus {

// They turn a group of positions into an entry.
struct CompressorWeights {
  Module values;
  Module logits;
  Weight logit_bias;
  Module norm;
};

struct CompressedWeights {
  Module query_down;
  Module query_norm;
  Module query_up;
  Module key;  // which all heads share, and which is also the value
  Module key_norm;
  Weight sinks;
  CompressorWeights compressor;  // these three may be absent
  CompressorWeights index_compressor;
  IndexerWeights indexer;
  Module group_outputs;  // from each group of heads to its own rows
  Module output;
};

struct CompressedConfig {
  using Runner = class CompressedAttention;

  CompressedWeights Declare(const WeightScope& scope) const;
  void List(const WeightScope& scope, WeightList& list) const;
  static MegatronNorm NormBefore() { return {"input_layernorm"}; }
  int64_t group_inputs() const { return int64_t{heads} / groups * head_dim; }
  // Each group's outputs are cut into this many, so that every rank can have one. It must divide
  // them.
  int PiecesFor(int ranks) const { return static_cast<int>(CeilDiv(ranks, groups)); }
  bool operator==(const CompressedConfig&) const = default;

  int heads = 0;
  int head_dim = 0;
  int rope_dim = 0;  // the last of head_dim
  int query_rank = 0;
  int groups = 1;
  int group_rank = 0;
  int window = 0;
  int rate = 0;  // positions in a group; 0 for a layer that has only its window
  // With one, groups overlap, and a token sees only the entries that it chooses.
  std::optional<IndexerConfig> indexer;
  int rope = 0;  // in DecoderConfig::ropes
  float norm_epsilon = 0;
};

}  // namespace chorus
