#include <map>

#include "absl/strings/match.h"
#include "models/families/blocks.h"
#include "models/families/families.h"

namespace chorus {
namespace {

// A letter for each layer, as in `hybrid_override_pattern`.
std::string ReadPattern(ConfigReader& config) {
  const char* key = config.Has("layers_block_type") ? "layers_block_type" : "layer_types";
  const std::map<std::string, char> letters = {{"mamba", 'M'},     {"linear_attention", 'M'},
                                               {"attention", '*'}, {"full_attention", '*'},
                                               {"mlp", '-'},       {"moe", 'E'}};
  std::string pattern;
  for (const std::string& type : config.TextList(key))
    pattern += letters.contains(type) ? letters.at(type) : '?';
  if (!config.Has(key)) pattern = config.Text(key = "hybrid_override_pattern");
  if (pattern.empty() || pattern.size() > kMaxLayers ||
      pattern.find_first_not_of("M*-E") != std::string::npos) {
    config.Refuse(
        key, "expected up to 4096 layers of Mamba (M), attention (*), an MLP (-) or experts (E)");
    return "-";
  }
  config.Has("num_hidden_layers");  // it counts as read, since overriding it shortens the pattern
  return pattern;
}

RecurrentConfig ReadNemotronMamba(ConfigReader& config, float epsilon) {
  const auto key = [&](const char* older, const char* usual) {
    return config.Has(older) ? older : usual;
  };
  const RecurrentSettings settings{.heads = {"mamba_num_heads", 128},
                                   .key_heads = {key("mamba_n_groups", "n_groups"), 8},
                                   .key_dim = {"ssm_state_size", 128},
                                   .conv_width = {key("mamba_d_conv", "conv_kernel"), 4},
                                   .activation_key = "mamba_hidden_act"};
  const int head_dim = ReadCountUpTo(config, "mamba_head_dim", 64, 1 << 16);
  RecurrentConfig mamba{.shape = ReadRecurrentShape(config, settings, head_dim),
                        .conv_bias = config.Flag(key("mamba_conv_bias", "use_conv_bias"), true),
                        .norm_epsilon = epsilon,
                        .module = "mixer."};
  mamba.input_bias = mamba.output_bias = config.Flag("use_bias", false);
  ReadStepLimit(config, key("mamba_dt_limit", "time_step_limit"), mamba);
  return mamba;
}

ExpertsConfig ReadNemotronExperts(ConfigReader& config, const MlpConfig& mlp) {
  constexpr const char* kSharedSize = "moe_shared_expert_intermediate_size";
  ExpertsConfig experts{
      .expert = {.activation = mlp.activation, .names = {"", "up_proj", "down_proj"}},
      .shared = mlp,
      .latent_size = config.Count("moe_latent_size", 0),
      .names = {.router = "mixer.gate",
                .experts = "mixer.experts.",
                .to_latent = "mixer.fc1_latent_proj",
                .from_latent = "mixer.fc2_latent_proj"}};
  ReadExperts(
      config,
      {.count = {"n_routed_experts", 8}, .size = {"moe_intermediate_size", 7688}, .top_k = 2},
      experts);
  ReadGroupedRouting(config, {}, experts);
  experts.shared.size = config.Count(kSharedSize, 7688);
  experts.shared.names = {"", "mixer.shared_experts.up_proj", "mixer.shared_experts.down_proj"};
  CheckWidth(config, kSharedSize, experts.shared.size);
  CheckWidth(config, "moe_latent_size", experts.latent_size);
  return experts;
}

}  // namespace

// Each layer is a single block, and attention has no positions.
DecoderConfig ReadNemotronH(ConfigReader& config) {
  const auto epsilon = static_cast<float>(config.Positive("layer_norm_epsilon", 1e-5));
  DecoderConfig decoder{.vocab_size = config.Count("vocab_size"),
                        .hidden_size = config.Count("hidden_size"),
                        .max_positions = config.Count("max_position_embeddings", 4096),
                        .final_norm = {"norm_f", epsilon},
                        .tied_embeddings = config.Flag("tie_word_embeddings", false),
                        .names = {.base = "backbone.", .embedding = "embeddings"}};
  AttentionConfig attention{
      .heads = config.Count("num_attention_heads"),
      .names = {"mixer.q_proj", "mixer.k_proj", "mixer.v_proj", "mixer.o_proj"}};
  ReadHeads(config, {.head_dim = 128, .kv_heads = 8}, decoder.hidden_size, attention);
  const MlpConfig mlp{.size = config.Count("intermediate_size", 21504),
                      .activation = ReadActivation(config, "mlp_hidden_act", "relu2"),
                      .biases = config.Flag("mlp_bias", false),
                      .names = {"", "mixer.up_proj", "mixer.down_proj"}};

  const std::string pattern = ReadPattern(config);
  std::map<char, BlockKind> kinds = {{'*', attention}, {'-', mlp}};
  if (absl::StrContains(pattern, 'M')) kinds['M'] = ReadNemotronMamba(config, epsilon);
  if (absl::StrContains(pattern, 'E')) kinds['E'] = ReadNemotronExperts(config, mlp);
  for (const char letter : pattern)
    decoder.layers.push_back({{{kinds[letter], decoder.final_norm.Named("norm")}}});
  return decoder;
}

}  // namespace chorus
