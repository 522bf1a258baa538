#include "models/decoder/configs/mlp_config.h"

#include "absl/strings/str_cat.h"

namespace chorus {

MlpWeights MlpConfig::Declare(const WeightScope& scope, std::string_view megatron) const {
  std::vector<Segment> segments;
  if (gated()) segments.push_back(scope.Rows(names.gate, size));
  segments.push_back(scope.Rows(names.up, size));
  return {.up = scope.Linear({.segments = Stacked(std::move(segments)),
                              .columns = scope.hidden,
                              .gated = gated(),
                              .megatron = {.name = absl::StrCat(megatron, "linear_fc1"),
                                           .split_axis = 0,
                                           .sections = gated() ? 2 : 1}},
                             biases),
          .down = scope.Output(names.down, size, biases, absl::StrCat(megatron, "linear_fc2"))};
}

void MlpConfig::List(const WeightScope& scope, WeightList& list) const {
  const auto [up, down] = Declare(scope);
  list.Add(up, down);
}

std::vector<Range> MlpConfig::UpRows(Range share) const {
  if (gated()) return {share, share + size};
  return {share};
}

}  // namespace chorus
