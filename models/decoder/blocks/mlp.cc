#include "models/decoder/blocks/mlp.h"

#include "util/status.h"

namespace chorus {

void Mlp::Request(const std::string& prefix, WeightLoader& loader) {
  const bool gated = !names_.gate.empty();
  std::vector<Segment> segments;
  if (gated) segments.push_back({prefix + names_.gate, axis_.size(), parallel_.Mine(axis_)});
  segments.push_back({prefix + names_.up, axis_.size(), parallel_.Mine(axis_)});
  up_.Request({.segments = Stacked(segments),
               .columns = config_.hidden_size,
               .transposed = config_.names.transposed,
               .gated = gated},
              with_bias_, loader);
  down_.Request(OutputSpec(parallel_, prefix + names_.down, axis_), with_bias_, loader);
}

absl::Status Mlp::Reserve(Workspace& space) {
  space.ExpectProducts({&up_.weight, &down_.weight});
  ASSIGN_OR_RETURN(activated_, TakeJoined(space, axis_));
  return absl::OkStatus();
}

absl::Status Mlp::Forward(const BlockStep& step) const {
  const Tensor activated = activated_.FirstRows(step.tokens());
  LinearOp up = up_.Op(step.input, parallel_.Part(activated, axis_));
  up.activation = config_.activation;
  up.next_format = down_.weight.format;
  backend_.Linear(up);
  return parallel_.Project(down_.Op(activated, step.output), axis_);
}

}  // namespace chorus
