// Says which blocks a decoder has, and what its tensors are called. A family fills one in.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/config/rope.h"
#include "runtime/expert_ops.h"
#include "runtime/ops.h"
#include "runtime/recurrence_op.h"

namespace chorus {

// These follow a layer's prefix, as in TensorNames. The defaults are DeepSeek's.
struct ExpertNames {
  std::string router = "mlp.gate";
  std::string router_bias;  // a whole name, if there is one
  // An expert's matrices follow `experts`, its number and a dot. A checkpoint that stacks them is
  // shown under these names too.
  std::string experts = "mlp.experts.";
  std::string gate = "gate_proj";
  std::string up = "up_proj";
  std::string down = "down_proj";
  // Whole names, if the family is published with its experts stacked: [experts, gate then up,
  // hidden] and [experts, hidden, size].
  std::string stacked_gate_up;
  std::string stacked_down;
  std::string shared_gate = "mlp.shared_experts.gate_proj";
  std::string shared_up = "mlp.shared_experts.up_proj";
  std::string shared_down = "mlp.shared_experts.down_proj";
  std::string shared_switch;  // [1, hidden], if a sigmoid scales the shared expert
};

// Likewise. With no query rank, TensorNames::query takes the place of the first three.
struct LatentNames {
  std::string query_down = "self_attn.q_a_proj";
  std::string query_norm = "self_attn.q_a_layernorm";
  std::string query_up = "self_attn.q_b_proj";
  std::string latent_down = "self_attn.kv_a_proj_with_mqa";
  std::string latent_norm = "self_attn.kv_a_layernorm";
  std::string latent_up = "self_attn.kv_b_proj";
};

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
  ExpertNames experts;
  LatentNames latent;
  // Goes before a recurrent layer's tensors, which have the names of their rule's first models.
  std::string recurrent = "linear_attn.";
};

struct LayerConfig {
  float attention_scale = 1;
  int window = 0;          // 0 for full attention
  bool recurrent = false;  // in place of attention
  bool sparse = false;     // experts in place of the MLP
};

struct ExpertsConfig {
  int count = 0;
  int size = 0;  // as mlp_size
  RoutingRule routing;
  int shared_size = 0;  // of the expert that every token visits; 0 for none
};

// transformers gives the latents' norms this, whatever rms_norm_eps is.
inline constexpr float kLatentEpsilon = 1e-6F;

// Multi-head latent attention. The last rope_dim of head_dim are rotated, and all heads share that
// part of the key.
struct LatentConfig {
  int query_rank = 0;  // 0 for queries that come straight from the hidden state
  int latent_rank = 0;
  int rope_dim = 0;
  int value_dim = 0;
  bool rope_interleaved = true;
  float norm_epsilon = kLatentEpsilon;
};

struct RecurrentConfig {
  RecurrentShape shape;
  bool conv_bias = false;
  bool projection_bias = false;
  float least_step = 0;
  float most_step = std::numeric_limits<float>::infinity();
  std::optional<float> norm_epsilon;  // if it is not that of the other norms
};

struct QuantizationConfig;

struct DecoderConfig {
  int context_length() const { return std::max(max_positions, rope ? rope->extended_context : 0); }

  int vocab_size = 0;
  int hidden_size = 0;
  int mlp_size = 0;  // of the layers that aren't sparse, if there are any
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  std::vector<LayerConfig> layers;
  std::optional<Rope> rope;  // may cover only the start of a head
  // Each is set if, and only if, some layer has it.
  std::optional<ExpertsConfig> experts;
  std::optional<LatentConfig> latent;
  std::optional<RecurrentConfig> recurrent;

  Activation activation = Activation::kSilu;
  bool layer_norm = false;  // with a bias; else RMSNorm
  float norm_epsilon = 0;
  // Norms scale by 1 + weight; not the one inside a recurrent layer.
  bool zero_centered_norms = false;
  // A sigmoid gates attention's result. The query tensor holds each head's query, then its gate.
  bool attention_gate = false;
  bool qkv_bias = false;  // with latent attention, on the two down projections
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool tied_embeddings = false;
  bool first_layers_only = false;  // the user chose their number, so more may be stored

  float embedding_scale = 1;
  float residual_scale = 1;
  float logits_scale = 1;

  TensorNames names;
  std::shared_ptr<const QuantizationConfig> quantization;  // null unless the weights are stored so
};

}  // namespace chorus
