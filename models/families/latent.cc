#include "models/families/latent.h"

#include <cmath>

#include "models/families/blocks.h"
#include "runtime/sparse_ops.h"

namespace chorus {

LatentConfig ReadLatentAttention(ConfigReader& config, const LatentDefaults& defaults,
                                 LlamaParts& parts) {
  const int rope_dim = ReadCountUpTo(config, "qk_rope_head_dim", 64, kMaxHeadDim);
  if (rope_dim % 2 != 0) config.Refuse("qk_rope_head_dim", "it must be even");
  const int room = kMaxHeadDim - rope_dim;
  LatentConfig latent{
      .heads = parts.attention.heads,
      .head_dim = ReadCountUpTo(config, "qk_nope_head_dim", defaults.plain_dim, room) + rope_dim,
      .query_rank =
          config.Count("q_lora_rank", config.IsNull("q_lora_rank") ? 0 : defaults.query_rank),
      .latent_rank = ReadCountUpTo(config, "kv_lora_rank", 512, room),
      .rope_dim = rope_dim,
      .value_dim = ReadCountUpTo(config, "v_head_dim", defaults.value_dim, kMaxHeadDim),
      .rope_interleaved = ReadUsualFlag(config, "rope_interleave"),
      .biases = config.Flag("attention_bias", false)};
  if (config.Count("num_key_value_heads", latent.heads) != latent.heads) {
    config.Refuse("num_key_value_heads", "it must equal num_attention_heads");
  }
  CheckWidth(config, "num_attention_heads", int64_t{latent.heads} * kMaxHeadDim);
  CheckWidth(config, "q_lora_rank", latent.query_rank);
  parts.decoder.ropes = {ReadRope(config, rope_dim, parts.decoder.max_positions)};
  const auto usual_scale = static_cast<float>(1 / std::sqrt(latent.head_dim));
  latent.scale = static_cast<float>(usual_scale * parts.decoder.ropes[0].logit_gain);
  return latent;
}

IndexerConfig ReadIndexer(ConfigReader& config, const IndexerConfig& defaults, int rope_dim) {
  constexpr int kMostChosen = 1 << 16;
  const IndexerConfig indexer{
      .heads = ReadCountUpTo(config, "index_n_heads", defaults.heads, kMostIndexHeads),
      .head_dim = ReadCountUpTo(config, "index_head_dim", defaults.head_dim, kMaxHeadDim),
      .count = ReadCountUpTo(config, "index_topk", defaults.count, kMostChosen),
      .rope_interleaved = defaults.rope_interleaved};
  if (indexer.head_dim < rope_dim)
    config.Refuse("index_head_dim", "it must not be below the rotated part of a head");
  return indexer;
}

}  // namespace chorus
