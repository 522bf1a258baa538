#include "models/decoder/blocks/mlp.h"

#include "util/status.h"

namespace chorus {

void Mlp::Request(const WeightScope& scope, WeightLoader& loader) {
  const MlpWeights weights = config_.Declare(scope);
  up_.Request(weights.up, config_.UpRows(parallel_.Mine(axis_)), loader);
  down_.RequestOutput(weights.down, parallel_, axis_, loader);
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
  up.gate_shape = config_.gate_shape;
  up.next_format = down_.weight.format;
  backend_.Linear(up);
  return parallel_.Project(down_.Op(activated, step.output), axis_);
}

}  // namespace chorus
