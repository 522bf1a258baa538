#include "models/families/compressed.h"

#include "models/families/latent.h"
#include "util/json.h"

namespace chorus {
namespace {

constexpr const char* kWindowOnly = "sliding_attention";
constexpr const char* kIndexed = "compressed_sparse_attention";
constexpr const char* kHeavilyCompressed = "heavily_compressed_attention";

// The lists may go on with the layers for multi-token prediction.
std::vector<std::string> ReadCompressionTypes(ConfigReader& config, size_t layers) {
  const char* key = config.Has("layer_types") ? "layer_types" : "compress_ratios";
  std::vector<std::string> types = config.TextList("layer_types");
  if (!config.Has(key)) {
    for (size_t i = 0; i < layers; ++i)
      types.emplace_back(i >= 2 && i % 2 == 1 ? kIndexed : kHeavilyCompressed);
  } else if (types.empty()) {
    for (const int ratio : config.CountList(key, /*least=*/0)) {
      types.emplace_back(ratio == 0 ? kWindowOnly : ratio == 4 ? kIndexed : kHeavilyCompressed);
      if (ratio != 0 && ratio != 4 && ratio != 128) config.Refuse(key, "each must be 0, 4 or 128");
    }
  }
  types.resize(layers);
  for (const std::string& type : types) {
    if (type != kWindowOnly && type != kIndexed && type != kHeavilyCompressed)
      config.Refuse(key, "it needs one of this model's three kinds of attention for each layer");
  }
  return types;
}

int ReadCompressionRate(ConfigReader& config, const char* type, const char* older_key, int usual) {
  constexpr int kMostRate = 4096;
  const Json rates = config.Has("compress_rates") ? *config.Find("compress_rates") : Json::object();
  if (!rates.is_object()) config.Refuse("compress_rates", "expected an object");
  ConfigReader stated(rates, "compress_rates' ");
  const int rate = rates.is_object() ? ReadCountUpTo(stated, type, usual, kMostRate) : usual;
  config.Merge(stated.status());
  return ReadCountUpTo(config, older_key, rate, kMostRate);
}

// Layers that have only a window take the first rope. The published configs scale only the second.
std::vector<Rope> ReadTwoRopes(ConfigReader& config, int head_dim, int max_positions) {
  Json stated = config.Has("rope_parameters") ? *config.Find("rope_parameters") : Json::object();
  if (!stated.value("main", Json()).is_object() || !stated.value("compress", Json()).is_object()) {
    const double usual =
        config.Has("qk_rope_head_dim") ? 1.0 * config.Count("qk_rope_head_dim") / head_dim : 0.125;
    stated.emplace("partial_rotary_factor", usual);
    Json main = {{"rope_theta", stated.value("rope_theta", Json())},
                 {"partial_rotary_factor", stated["partial_rotary_factor"]}};
    stated["rope_theta"] = config.Positive("compress_rope_theta", 160000);
    if (stated.value("rope_type", Json()) == "yarn") stated.emplace("attention_factor", 1.0);
    stated = Json{{"main", std::move(main)}, {"compress", stated}};
  }
  std::vector<Rope> ropes;
  for (const char* name : {"main", "compress"}) {
    const Json settings = {{"rope_parameters", stated[name]}};
    ConfigReader reader(settings);
    ropes.push_back(ReadRope(reader, head_dim, max_positions, {.partial_factor = 1}));
    config.Merge(reader.status());
    if (ropes.back().usual_length > 0)
      config.Refuse("rope_parameters", "this model's rope must not depend on the length");
  }
  return ropes;
}

}  // namespace

std::vector<CompressedConfig> ReadCompressedAttention(ConfigReader& config, LlamaParts& parts) {
  CompressedConfig usual{.heads = parts.attention.heads,
                         .head_dim = ReadCountUpTo(config, "head_dim", 512, kMaxHeadDim),
                         .query_rank = config.Count("q_lora_rank", 1024),
                         .groups = config.Count("o_groups", 8),
                         .group_rank = config.Count("o_lora_rank", 1024),
                         .window = config.Count("sliding_window", 128),
                         .norm_epsilon = parts.decoder.final_norm.epsilon};
  config.Require("num_key_value_heads", 1);
  config.Require("attention_bias", false);
  if (usual.heads % usual.groups != 0)
    config.Refuse("o_groups", "it must divide num_attention_heads");
  CheckWidth(config, "num_attention_heads", int64_t{usual.heads} * usual.head_dim);
  CheckWidth(config, "q_lora_rank", usual.query_rank);
  CheckWidth(config, "o_lora_rank", int64_t{usual.groups} * usual.group_rank);
  const std::vector<Rope>& ropes = parts.decoder.ropes =
      ReadTwoRopes(config, usual.head_dim, parts.decoder.max_positions);
  const int indexed_rate = ReadCompressionRate(config, kIndexed, "compress_rate_csa", 4);
  const int heavy_rate = ReadCompressionRate(config, kHeavilyCompressed, "compress_rate_hca", 128);

  std::vector<CompressedConfig> blocks;
  for (const std::string& type : ReadCompressionTypes(config, parts.layers.size())) {
    CompressedConfig& block = blocks.emplace_back(usual);
    block.rope = type == kWindowOnly ? 0 : 1;
    block.rope_dim = static_cast<int>(2 * ropes[block.rope].frequencies.size());
    if (type == kHeavilyCompressed) block.rate = heavy_rate;
    if (type != kIndexed) continue;
    block.rate = indexed_rate;
    block.indexer =
        ReadIndexer(config, {.heads = 64, .head_dim = 128, .count = 512}, block.rope_dim);
  }
  return blocks;
}

}  // namespace chorus
