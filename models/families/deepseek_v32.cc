// DeepSeek-V3 with an indexer, which GLM-5 has too.
#include <algorithm>

#include "absl/strings/str_cat.h"
#include "models/families/blocks.h"
#include "models/families/families.h"
#include "models/families/latent.h"
#include "util/json.h"

namespace chorus {
namespace {

struct IndexedDefaults {
  LlamaDefaults frame;
  LatentDefaults latent;
  IndexerConfig indexer;
  GroupedRouting routing;
};

DecoderConfig ReadIndexedModel(ConfigReader& config, const IndexedDefaults& defaults) {
  LlamaParts parts = ReadLlamaFrame(config, defaults.frame);
  LatentConfig latent = ReadLatentAttention(config, defaults.latent, parts);
  if (latent.query_rank == 0) config.Refuse("q_lora_rank", "the indexer needs a query latent");
  latent.indexer = ReadIndexer(config, defaults.indexer, latent.rope_dim);
  parts.other_attention = latent;
  config.Require("rope_interleave", true);
  config.Require("indexer_rope_interleave", defaults.indexer.rope_interleaved);
  for (const std::string& type : config.TextList("layer_types")) {
    if (type != "indexed_attention" && type != "deepseek_sparse_attention")
      config.Refuse("layer_types", "chorus does not implement " + type + " layers for this model");
  }

  const char* count_key = config.Has("num_experts") ? "num_experts" : "n_routed_experts";
  ReadExperts(config,
              {.count = {count_key, 256}, .size = {"moe_intermediate_size", 2048}, .top_k = 8},
              parts.experts);
  ReadGroupedRouting(config, defaults.routing, parts.experts);
  ReadSharedExperts(config, parts.experts);
  config.Require("moe_layer_freq", 1);
  config.Require("mlp_bias", false);
  PlaceExpertsByType(config, config.Count("first_k_dense_replace", 3, /*least=*/0), parts);
  return parts.Stack();
}

// For each layer, "full" if it has an indexer, or "shared" if it takes an earlier layer's choice.
std::vector<std::string> ReadIndexerTypes(ConfigReader& config, size_t layers) {
  constexpr const char* kPattern = "index_topk_pattern";
  const char* key = config.Has("indexer_types") ? "indexer_types" : kPattern;
  std::vector<std::string> types;
  if (!config.Has(key)) {
    key = "index_skip_topk_offset";
    const int period = std::max(config.Count("index_topk_freq", 1, /*least=*/0), 1);
    const int offset = config.Count(key, 2, /*least=*/0);
    for (int layer = 0; types.size() < layers; ++layer)
      types.emplace_back(std::max(layer - offset + 1, 0) % period == 0 ? "full" : "shared");
  } else if (config.Find(key)->is_string()) {
    for (const char letter : config.Text(key))
      types.emplace_back(letter == 'F' ? "full" : letter == 'S' ? "shared" : "");
  } else {
    types = config.TextList(key);
  }
  types.resize(layers);
  if (types[0] != "full" || std::ranges::any_of(types, [](const std::string& type) {
        return type != "full" && type != "shared";
      })) {
    config.Refuse(key, R"(the first layer must be "full", and each other "full" or "shared")");
  }
  return types;
}

}  // namespace

DecoderConfig ReadDeepseekV32(ConfigReader& config) {
  return ReadIndexedModel(
      config, {.frame = {.max_positions = 163840},
               .indexer = {.heads = 64, .head_dim = 128, .count = 2048, .rope_interleaved = false},
               .routing = {.groups = 8, .top_groups = 4, .scale = 2.5}});
}

DecoderConfig ReadGlmMoeDsa(ConfigReader& config) {
  DecoderConfig decoder =
      ReadIndexedModel(config, {.frame = {.max_positions = 202752, .norm_epsilon = 1e-5},
                                .latent = {.query_rank = 2048, .plain_dim = 192, .value_dim = 256},
                                .indexer = {.heads = 32, .head_dim = 128, .count = 2048},
                                .routing = {.scale = 2.5}});
  const std::vector<LatentConfig*> blocks = decoder.All<LatentConfig>();
  const std::vector<std::string> types = ReadIndexerTypes(config, blocks.size());
  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    if (types[layer] != "shared") continue;
    blocks[layer]->borrows_choice = true;
    decoder.names.unread.push_back(absl::StrCat("layers.", layer, ".self_attn.indexer."));
  }
  return decoder;
}

}  // namespace chorus
