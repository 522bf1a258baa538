// The settings of latent attention, as DeepSeek spells them.
#pragma once

#include "models/families/common.h"

namespace chorus {

// What transformers assumes for a family.
struct LatentDefaults {
  int query_rank = 1536;
  int plain_dim = 128;
  int value_dim = 128;
};

// Also gives `parts` its rope.
LatentConfig ReadLatentAttention(ConfigReader& config, const LatentDefaults& defaults,
                                 LlamaParts& parts);

// `rope_dim` dimensions of each of its heads are rotated.
IndexerConfig ReadIndexer(ConfigReader& config, const IndexerConfig& defaults, int rope_dim);

}  // namespace chorus
