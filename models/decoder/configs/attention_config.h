// The settings and weights of grouped-query attention.
#pragma once

#include "models/decoder/weight.h"

namespace chorus {

// The defaults are Llama's. Projections that have one name are one stacked tensor.
struct AttentionNames {
  bool operator==(const AttentionNames&) const = default;

  std::string query = "self_attn.q_proj";
  std::string key = "self_attn.k_proj";
  std::string value = "self_attn.v_proj";  // empty if the keys' projection gives the values too
  std::string output = "self_attn.o_proj";
  std::string sinks;                         // see AttentionOp::sinks; empty for none
  std::string megatron = "self_attention.";  // the module that holds its weights there
};

struct AttentionWeights {
  Module qkv;  // all queries, keys, values and gates, in that order, as far as it has them
  Module query_norm;
  Module key_norm;
  Weight sinks;
  Module output;
};

struct AttentionConfig {
  using Runner = class SelfAttention;

  AttentionWeights Declare(const WeightScope& scope) const;
  void List(const WeightScope& scope, WeightList& list) const;
  MegatronNorm NormBefore() const {
    return {"input_layernorm", names.megatron + "linear_qkv", true};
  }
  int64_t query_size() const { return int64_t{heads} * head_dim; }
  int64_t key_size() const { return int64_t{kv_heads} * head_dim; }
  bool operator==(const AttentionConfig&) const = default;

  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float scale = 1;
  int window = 0;           // 0 for full attention
  std::optional<int> rope;  // in DecoderConfig::ropes; it may cover only the start of a head
  bool qkv_bias = false;
  bool output_bias = false;
  // A sigmoid gates the result. The query tensor holds each head's query, then its gate.
  bool gated = false;

  NormConfig query_norm;
  NormConfig key_norm;
  bool norms_span_heads = false;   // they take all of a token's heads as one vector
  bool normalizes_values = false;  // each head, with no weight and the queries' epsilon

  // Queries grow with their position; see RescaleOp.
  float query_growth = 0;
  int growth_period = 1;

  // It has only queries, and attends to the keys and values of that earlier layer.
  std::optional<int> keys_from;
  bool lends_keys = false;  // a later layer does so to this one

  AttentionNames names;
};

}  // namespace chorus
