#include "models/decoder/configs/stream_gates_config.h"

#include "absl/strings/str_cat.h"
#include "runtime/hyper_ops.h"

namespace chorus {

StreamGatesWeights StreamGatesConfig::Declare(const WeightScope& scope) const {
  if (name.empty()) return {};
  const int gates = writes ? AllGates(streams) : streams;
  const auto role = [&](std::string_view in_layer, const char* at_end) {
    return MegatronRole{.name = writes ? absl::StrCat(kMegatronGates, in_layer) : at_end};
  };
  StreamGatesWeights weights{
      .projection = {.segments = {scope.Rows(name + "fn", gates)},
                     .columns = streams * scope.hidden,
                     .role = MatrixRole::kDelicate,
                     .megatron = role("mapping_proj.weight", "decoder.hc_head_fn")},
      .bias = scope.Vector(name + "base", gates, role("bias", "decoder.hc_head_base")),
      .scales =
          scope.Vector(name + "scale", writes ? 3 : 1, role("alpha_", "decoder.hc_head_scale"))};
  if (writes) weights.scales.megatron_order = {{{0, 1}, "pre"}, {{1, 2}, "post"}, {{2, 3}, "res"}};
  return weights;
}

}  // namespace chorus
