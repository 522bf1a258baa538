#include "models/decoder/blocks/recurrent.h"

#include "util/status.h"

namespace chorus {

RecurrentMixer::RecurrentMixer(const BlockContext& context, const RecurrentConfig& recurrent)
    : Block(context),
      whole_(recurrent),
      share_(recurrent.shape.heads, recurrent.shape.key_heads, parallel_),
      shape_(recurrent.shape) {
  shape_.heads = share_.head_count();
  shape_.key_heads = share_.key_count();
}

std::vector<Range> RecurrentMixer::Channels() const {
  const int64_t key_size = whole_.shape.key_size();
  const Range keys = share_.keys * shape_.key_dim;
  return {keys, keys + key_size, parallel_.Mine(axis()) + 2 * key_size};
}

void RecurrentMixer::RequestInput(Module input, WeightLoader& loader) {
  const RecurrentShape& whole = whole_.shape;
  std::vector<Range> runs = Channels();
  runs.push_back(parallel_.Mine(axis()) + whole.channels());
  std::vector<Range> steps = {share_.heads + (whole.channels() + whole.value_size())};
  if (!is_mamba()) steps.push_back(steps[0] + whole.heads);
  if (is_mamba() || !loader.WouldQuantize(input.weight.Share(runs), input_.weight)) {
    runs.insert(runs.end(), steps.begin(), steps.end());
    return input_.Request(input, runs, loader);
  }
  input_.Request(input, runs, loader);
  input.weight.role = MatrixRole::kDelicate;
  steps_.Request(input, steps, loader);
}

void RecurrentMixer::Request(const WeightScope& scope, WeightLoader& loader) {
  const RecurrentWeights weights = whole_.Declare(scope);
  const Module& convolution = weights.convolution;
  RequestInput(weights.input, loader);
  loader.Request(convolution.weight.Share(Channels()), conv_weight_);
  if (convolution.bias) loader.Request(convolution.bias.Share(Channels()), conv_bias_);
  loader.Request(weights.log_rates.Share({share_.heads}), log_rates_);
  loader.Request(weights.step_bias.Share({share_.heads}), step_bias_);
  if (weights.skip) loader.Request(weights.skip.Share({share_.heads}), skip_);
  norm_.Request(weights.norm, whole_.norm_epsilon, loader);
  output_.RequestOutput(weights.output, parallel_, axis(), loader);
}

absl::Status RecurrentMixer::Reserve(Workspace& space) {
  space.ExpectProducts({&input_.weight, &steps_.weight, &output_.weight});
  space.ExpectRecurrence(shape_);
  projected_ = space.Take(input_.weight.rows + steps_.weight.rows);
  scratch_ = space.Take(space.tokens(), shape_.channels() + 2 * int64_t{shape_.heads}, DType::kF32);
  ASSIGN_OR_RETURN(mixed_, TakeJoined(space, axis()));
  return absl::OkStatus();
}

absl::Status RecurrentMixer::Forward(const BlockStep& step) const {
  const Tensor projected = projected_.FirstRows(step.tokens());
  const Tensor mixed = mixed_.FirstRows(step.tokens());
  const Tensor mine = parallel_.Part(mixed, axis());
  const Range gates = Range{0, shape_.value_size()} + shape_.channels();
  const Range steps = Range{0, shape_.heads} + gates.end;
  backend_.Linear(input_.Op(step.input, projected.Columns({0, input_.weight.rows})));
  if (steps_.weight.rows > 0)
    backend_.Linear(steps_.Op(step.input, projected.Columns({steps.begin, projected.columns})));
  backend_.Recur(step.batch,
                 {.shape = shape_,
                  .heads_per_key = share_.heads_per_key,
                  .head_offset = share_.head_offset(),
                  .input = projected.Columns({0, gates.begin}),
                  .steps = projected.Columns(steps),
                  .betas = is_mamba() ? Tensor{} : projected.Columns(steps + shape_.heads),
                  .conv_weight = conv_weight_,
                  .conv_bias = conv_bias_,
                  .log_rates = log_rates_,
                  .step_bias = step_bias_,
                  .skip = skip_,
                  .least_step = whole_.least_step,
                  .most_step = whole_.most_step,
                  .states = step.states,
                  .scratch = scratch_.FirstRows(step.tokens()),
                  .output = mine});

  GatedNormOp gate{.values = mine, .gate = projected.Columns(gates), .output = mine};
  if (!is_mamba()) {
    gate.norm = norm_.weights();
    gate.group = shape_.value_dim;
    backend_.GatedNorm(gate);
    return parallel_.Project(output_.Op(mixed, step.output), axis());
  }
  // Mamba gates first, and its norm spans all the heads of a key, which may lie on several ranks.
  backend_.GatedNorm(gate);
  RETURN_IF_ERROR(parallel_.Gather(mixed, axis()));
  backend_.GatedNorm({.values = mixed,
                      .norm = norm_.weights(),
                      .group = mixed.columns / whole_.shape.key_heads,
                      .output = mixed});
  return parallel_.ProjectWhole(output_.Op(mixed, step.output), axis());
}

}  // namespace chorus
