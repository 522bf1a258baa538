#include "models/families/blocks.h"
#include "models/families/families.h"
#include "util/json.h"

namespace chorus {
namespace {

void ReadMultipliers(ConfigReader& config, DecoderConfig& decoder) {
  decoder.embedding_scale = static_cast<float>(config.Positive("embedding_multiplier", 1));
  decoder.residual_scale = static_cast<float>(config.Positive("residual_multiplier", 1));
  decoder.logits_scale = static_cast<float>(1 / config.Positive("logits_scaling", 1));
  const auto scale = static_cast<float>(config.Positive("attention_multiplier", 1));
  for (AttentionConfig* attention : decoder.All<AttentionConfig>()) attention->scale = scale;
}

// With no experts, the shared MLP is the dense one.
LlamaParts ReadSparseGranite(ConfigReader& config, bool shared_mlp) {
  LlamaParts parts = ReadLlamaShape(config);
  parts.attention.qkv_bias = parts.attention.output_bias = config.Flag("attention_bias", false);
  ExpertsConfig& experts = parts.experts;
  ReadExperts(config,
              {.count = {"num_local_experts", 8},
               .size = {"intermediate_size"},
               .top_k = 2,
               .may_be_none = shared_mlp},
              experts);
  PlaceExperts(parts);
  experts.names = {.router = "block_sparse_moe.router.layer",
                   .experts = "block_sparse_moe.experts.",
                   .stacked_gate_up = "block_sparse_moe.input_linear.weight",
                   .stacked_down = "block_sparse_moe.output_linear.weight"};
  if (!shared_mlp) return parts;
  constexpr const char* kKey = "shared_intermediate_size";
  parts.mlp.size = config.Count(kKey, 1024, /*least=*/experts.count > 0 ? 0 : 1);
  CheckWidth(config, kKey, parts.mlp.size);
  parts.mlp.names = {"shared_mlp.input_linear", "shared_mlp.input_linear",
                     "shared_mlp.output_linear"};
  experts.shared = parts.mlp;
  return parts;
}

RecurrentConfig ReadMamba(ConfigReader& config, const DecoderConfig& decoder) {
  constexpr RecurrentSettings kSettings{.rule = RecurrenceRule::kMamba2,
                                        .heads = {"mamba_n_heads", 128},
                                        .key_heads = {"mamba_n_groups", 1},
                                        .key_dim = {"mamba_d_state", 256},
                                        .conv_width = {"mamba_d_conv", 4}};
  const int64_t width = int64_t{decoder.hidden_size} * config.Count("mamba_expand", 2);
  CheckWidth(config, "mamba_expand", width);
  const int heads = config.Count(kSettings.heads.key, kSettings.heads.fallback);
  if (width % heads != 0)
    config.Refuse("mamba_n_heads", "it must divide mamba_expand * hidden_size");
  const auto head_dim = static_cast<int>(width / heads);
  if (const Json* given = config.Find("mamba_d_head");
      given != nullptr && *given != "auto" && *given != head_dim) {
    config.Refuse("mamba_d_head", "it must be mamba_expand * hidden_size / mamba_n_heads");
  }
  RecurrentConfig mamba{.shape = ReadRecurrentShape(config, kSettings, head_dim),
                        .conv_bias = config.Flag("mamba_conv_bias", true),
                        .norm_epsilon = decoder.final_norm.epsilon,
                        .module = "mamba."};
  mamba.input_bias = mamba.output_bias = config.Flag("mamba_proj_bias", false);
  ReadStepLimit(config, "time_step_limit", mamba);
  return mamba;
}

}  // namespace

DecoderConfig ReadGranite(ConfigReader& config) {
  DecoderConfig decoder = ReadLlama(config);
  ReadMultipliers(config, decoder);
  return decoder;
}

DecoderConfig ReadGraniteMoe(ConfigReader& config) {
  LlamaParts parts = ReadSparseGranite(config, /*shared_mlp=*/false);
  ReadLayerTypes(config, /*window=*/0, parts);
  DecoderConfig decoder = parts.Stack();
  ReadMultipliers(config, decoder);
  return decoder;
}

DecoderConfig ReadGraniteHybrid(ConfigReader& config) {
  config.Require("normalization_function", "rmsnorm");
  LlamaParts parts = ReadSparseGranite(config, /*shared_mlp=*/true);
  const std::string positions = config.Text("position_embedding_type", "nope");
  if (positions == "nope") {
    parts.decoder.ropes.clear();
    parts.attention.rope.reset();
  } else if (positions != "rope") {
    config.Refuse("position_embedding_type");
  }
  if (ReadRecurrentLayers(config, /*attention_interval=*/0, parts))
    parts.recurrent = ReadMamba(config, parts.decoder);
  DecoderConfig decoder = parts.Stack();
  ReadMultipliers(config, decoder);
  return decoder;
}

}  // namespace chorus
