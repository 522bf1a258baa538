#include "absl/strings/str_cat.h"
#include "models/families/blocks.h"
#include "models/families/compressed.h"
#include "models/families/families.h"
#include "runtime/hyper_ops.h"
#include "util/json.h"

namespace chorus {
namespace {

// transformers has names of its own. It saves under those, or under a mixture of both kinds.
TensorNames DeepseekV4Names() {
  // clang-format off
  return {.head = "head", .base = "", .embedding = "embed", .renamings = {
      {"embed_tokens.", "embed."}, {"lm_head.", "head."}, {"hc_head.hc_", "hc_head_"},
      {".self_attn.", ".attn."}, {".input_layernorm.", ".attn_norm."}, {".attn_hc.", ".hc_attn_"},
      {".mlp.", ".ffn."}, {".post_attention_layernorm.", ".ffn_norm."}, {".ffn_hc.", ".hc_ffn_"},
      {".q_a_proj.", ".wq_a."}, {".q_a_norm.", ".q_norm."}, {".q_b_proj.", ".wq_b."},
      {".kv_proj.", ".wkv."}, {".attn.norm.", ".attn.kv_norm."}, {".sinks", ".attn_sink"},
      {".o_a_proj.", ".wo_a."}, {".o_b_proj.", ".wo_b."},
      {".compressor.indexer.scorer.", ".indexer."}, {".compressor.indexer.wq_b.", ".indexer.wq_b."},
      {".compressor.indexer.", ".indexer.compressor."}, {".position_bias", ".ape"},
      {".compressor.kv_norm.", ".compressor.norm."}, {".compressor.gate_proj.", ".compressor.wgate."},
      {".e_score_correction_bias", ".bias"}, {"shared_experts.gate_proj.", "shared_experts.w1."},
      {"shared_experts.down_proj.", "shared_experts.w2."},
      {"shared_experts.up_proj.", "shared_experts.w3."}}};
  // clang-format on
}

void ReadDeepseekV4Experts(ConfigReader& config, ExpertsConfig& experts) {
  ReadExperts(
      config,
      {.count = {"n_routed_experts", 256}, .size = {"moe_intermediate_size", 2048}, .top_k = 6},
      experts);
  config.Require("hidden_act", "silu");
  config.Require("mlp_bias", false);
  config.Require("n_shared_experts", 1);
  config.Require("norm_topk_prob", true);
  config.Require("topk_method", "noaux_tc");
  const bool sigmoid = config.Text("scoring_func", "") == "sigmoid";
  if (!sigmoid) config.Require("scoring_func", "sqrtsoftplus");
  experts.routing.scoring = sigmoid ? Scoring::kSigmoid : Scoring::kSqrtSoftplus;
  experts.routing.scale = static_cast<float>(config.Positive("routed_scaling_factor", 1.5));
  experts.expert.gate_shape.limit = static_cast<float>(config.Positive("swiglu_limit", 10));
  experts.expert.names = {"w1", "w3", "w2"};
  experts.shared = experts.expert;
  experts.shared.names = {"ffn.shared_experts.w1", "ffn.shared_experts.w3",
                          "ffn.shared_experts.w2"};
  experts.names = {.router = "ffn.gate", .choice_bias = "ffn.gate.bias", .experts = "ffn.experts."};
}

// Whether each layer's experts follow from a token's id.
std::vector<bool> ReadHashLayers(ConfigReader& config, size_t layers) {
  constexpr const char* kKey = "mlp_layer_types";
  std::vector<std::string> types = config.TextList(kKey);
  if (!config.Has(kKey)) {
    const size_t first = config.Count("num_hash_layers", 3, /*least=*/0);
    types.assign(std::min(first, layers), "hash_moe");
  }
  types.resize(layers, config.Has(kKey) ? "" : "moe");
  std::vector<bool> hashed;
  for (const std::string& type : types) {
    hashed.push_back(type == "hash_moe");
    if (type != "hash_moe" && type != "moe")
      config.Refuse(kKey, R"(it needs "hash_moe" or "moe" for each layer)");
  }
  return hashed;
}

}  // namespace

DecoderConfig ReadDeepseekV4(ConfigReader& config) {
  LlamaParts parts = ReadLlamaFrame(config, {.max_positions = 1 << 20, .dense_mlp = false});
  const std::vector<CompressedConfig> attention = ReadCompressedAttention(config, parts);
  ReadDeepseekV4Experts(config, parts.experts);
  const std::vector<bool> hashed = ReadHashLayers(config, attention.size());

  DecoderConfig decoder = parts.decoder;
  decoder.names = DeepseekV4Names();
  StreamGatesConfig gates{.streams = ReadCountUpTo(config, "hc_mult", 4, kMostStreams),
                          .norm_epsilon = decoder.final_norm.epsilon,
                          .epsilon = static_cast<float>(config.Positive("hc_eps", 1e-6)),
                          .column_rounds = ReadCountUpTo(config, "hc_sinkhorn_iters", 20, 1000)};
  CheckWidth(config, "hc_mult", int64_t{gates.streams} * decoder.hidden_size);
  const auto block = [&](BlockKind kind, const char* name) {
    gates.name = absl::StrCat("hc_", name, "_");
    return BlockConfig{std::move(kind), parts.Norm(absl::StrCat(name, "_norm")), {}, gates};
  };
  for (size_t layer = 0; layer < attention.size(); ++layer) {
    ExpertsConfig experts = parts.experts;
    if (hashed[layer]) {
      experts.names.choice_bias.clear();
      experts.names.experts_by_token = "ffn.gate.tid2eid";
      experts.vocab_size = decoder.vocab_size;
    }
    decoder.layers.push_back({{block(attention[layer], "attn"), block(experts, "ffn")}});
  }
  gates.name = "hc_head_";
  gates.writes = false;
  decoder.final_gates = gates;
  return decoder;
}

}  // namespace chorus
