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

std::vector<Segment> RecurrentMixer::Channels(const std::string& tensor, int64_t first_row,
                                              int64_t rows) const {
  const int64_t key_size = whole_.shape.key_size();
  const int64_t value_size = whole_.shape.value_size();
  const Range keys = share_.keys * shape_.key_dim + first_row;
  const Range values = share_.heads * shape_.value_dim + first_row;
  if (is_mamba()) {  // stored as values, keys, queries
    return {{tensor, rows, keys + (value_size + key_size)},
            {tensor, rows, keys + value_size},
            {tensor, rows, values}};
  }
  return {
      {tensor, rows, keys}, {tensor, rows, keys + key_size}, {tensor, rows, values + 2 * key_size}};
}

std::vector<Segment> RecurrentMixer::InputSegments(const std::string& prefix) const {
  const int64_t heads = whole_.shape.heads;
  const int64_t channels = whole_.shape.channels();
  const int64_t gates = whole_.shape.value_size();
  const Range my_gates = parallel_.Mine(axis());
  if (is_mamba()) {  // stored as gates, channels, steps
    const std::string tensor = prefix + "in_proj";
    const int64_t rows = gates + channels + heads;
    return Joined({Channels(tensor, gates, rows),
                   {{tensor, rows, my_gates}, {tensor, rows, share_.heads + (gates + channels)}}});
  }
  return Joined({Channels(prefix + "in_proj_qkv", 0, channels),
                 {{prefix + "in_proj_z", gates, my_gates},
                  {prefix + "in_proj_a", heads, share_.heads},
                  {prefix + "in_proj_b", heads, share_.heads}}});
}

void RecurrentMixer::RequestInput(const std::string& prefix, WeightLoader& loader) {
  const WeightSpec all{.segments = InputSegments(prefix), .columns = config_.hidden_size};
  WeightSpec most = all;
  most.segments.resize(all.segments.size() - 2);
  if (is_mamba() || !loader.WouldQuantize(most.WithSuffix(".weight"), input_.weight))
    return input_.Request(all, whole_.projection_bias, loader);
  input_.Request(most, whole_.projection_bias, loader);
  steps_.Request({.segments = {all.segments.end() - 2, all.segments.end()},
                  .columns = config_.hidden_size,
                  .role = MatrixRole::kDelicate},
                 whole_.projection_bias, loader);
}

void RecurrentMixer::Request(const std::string& layer_prefix, WeightLoader& loader) {
  const std::string prefix = layer_prefix + config_.names.recurrent;
  const int64_t channels = whole_.shape.channels();
  const auto request_per_head = [&](const char* name, OwnedTensor& target) {
    loader.Request({.segments = {{prefix + name, whole_.shape.heads, share_.heads}}, .fp32 = true},
                   target);
  };
  RequestInput(prefix, loader);
  loader.Request({.segments = Channels(prefix + "conv1d.weight", 0, channels),
                  .columns = shape_.conv_width,
                  .convolution = true,
                  .fp32 = true},
                 conv_weight_);
  if (whole_.conv_bias) {
    loader.Request({.segments = Channels(prefix + "conv1d.bias", 0, channels), .fp32 = true},
                   conv_bias_);
  }
  request_per_head("A_log", log_rates_);
  request_per_head("dt_bias", step_bias_);
  if (is_mamba()) request_per_head("D", skip_);
  norm_.Request(config_, prefix + "norm", is_mamba() ? axis().size() : shape_.value_dim, loader);
  norm_.shift = 0;
  norm_.epsilon = whole_.norm_epsilon.value_or(config_.norm_epsilon);
  output_.Request(OutputSpec(parallel_, prefix + "out_proj", axis()), whole_.projection_bias,
                  loader);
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
