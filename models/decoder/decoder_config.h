// Says which blocks a decoder has, and what its tensors are called. A family fills one in.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/config/rope.h"
#include "runtime/ops.h"

namespace chorus {

// Hugging Face names, less ".weight" or ".bias". The defaults are Llama's.
struct TensorNames {
  std::string head = "lm_head";
  std::string base = "model.";
  // These follow `base`.
  std::string embedding = "embed_tokens";
  std::string positions;  // a learned position table, if any
  std::string final_norm = "norm";
  std::string layers = "layers.";
  // These follow `layers`, the layer's number and a dot. A name that repeats is one stacked tensor.
  std::string attention_norm = "input_layernorm";
  std::string query = "self_attn.q_proj";
  std::string key = "self_attn.k_proj";
  std::string value = "self_attn.v_proj";
  std::string query_norm;  // per head, if any
  std::string key_norm;
  std::string attention_output = "self_attn.o_proj";
  std::string mlp_norm = "post_attention_layernorm";
  std::string gate = "mlp.gate_proj";  // empty for an MLP without one
  std::string up = "mlp.up_proj";
  std::string down = "mlp.down_proj";
  bool transposed = false;  // the layers' matrices are stored as [inputs, outputs]
};

struct LayerConfig {
  float attention_scale = 1;
  int window = 0;  // 0 for full attention
};

struct DecoderConfig {
  int vocab_size = 0;
  int hidden_size = 0;
  int mlp_size = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  std::vector<LayerConfig> layers;
  std::optional<Rope> rope;

  Activation activation = Activation::kSilu;
  bool layer_norm = false;  // with a bias; else RMSNorm
  float norm_epsilon = 0;
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool tied_embeddings = false;

  float embedding_scale = 1;
  float residual_scale = 1;
  float logits_scale = 1;

  TensorNames names;
};

}  // namespace chorus
