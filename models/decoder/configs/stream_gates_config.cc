#include "models/decoder/configs/stream_gates_config.h"

#include "runtime/hyper_ops.h"

namespace chorus {

StreamGatesWeights StreamGatesConfig::Declare(const WeightScope& scope) const {
  if (name.empty()) return {};
  const int gates = writes ? AllGates(streams) : streams;
  return {.projection = {.segments = {scope.Rows(name + "fn", gates)},
                         .columns = streams * scope.hidden,
                         .role = MatrixRole::kDelicate},
          .bias = scope.Vector(name + "base", gates, {}),
          .scales = scope.Vector(name + "scale", writes ? 3 : 1, {})};
}

}  // namespace chorus
