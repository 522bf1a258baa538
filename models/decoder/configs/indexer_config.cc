#include "models/decoder/configs/indexer_config.h"

#include "absl/strings/str_cat.h"

namespace chorus {

Module ReplicatedLinear(const WeightScope& scope, std::string_view name, int64_t rows,
                        int64_t columns, std::string megatron, MatrixRole role) {
  return scope.Linear({.segments = {scope.Rows(name, rows)},
                       .columns = columns,
                       .role = role,
                       .megatron = {.name = std::move(megatron)}},
                      /*with_bias=*/false);
}

IndexerWeights IndexerConfig::Declare(const WeightScope& scope, int query_rank) const {
  return {ReplicatedLinear(scope, "wq_b", int64_t{heads} * head_dim, query_rank,
                           absl::StrCat(kMegatronIndexer, "linear_wq_b")),
          ReplicatedLinear(scope, "weights_proj", heads, scope.hidden,
                           absl::StrCat(kMegatronIndexer, "linear_weights_proj"),
                           MatrixRole::kDelicate)};
}

}  // namespace chorus
