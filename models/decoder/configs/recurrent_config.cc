#include "models/decoder/configs/recurrent_config.h"

namespace chorus {
namespace {

// Where each part lies among the rows of RecurrentWeights::input.
struct InputRows {
  explicit InputRows(const RecurrentShape& shape)
      : queries{0, shape.key_size()},
        keys(queries + queries.end),
        values(Range{0, shape.value_size()} + keys.end),
        gates(values + values.size()),
        steps(Range{0, shape.heads} + gates.end),
        betas(steps + steps.size()) {}

  Range queries;
  Range keys;
  Range values;
  Range gates;
  Range steps;
  Range betas;
};

// Mamba stores its channels as values, keys, queries.
std::vector<Segment> MambaChannels(const Segment& tensor, int64_t first,
                                   const RecurrentShape& shape) {
  const Range keys = Range{0, shape.key_size()} + (first + shape.value_size());
  return Weight{.segments = {tensor}}.Pick({keys + keys.size(), keys, {first, keys.begin}});
}

// Mamba stores gates, channels, steps.
std::vector<Segment> MambaInput(const WeightScope& scope, const RecurrentShape& shape) {
  const int64_t gates = shape.value_size();
  const Range steps = Range{0, shape.heads} + (gates + shape.channels());
  const Segment tensor = scope.Rows("in_proj", steps.end);
  return Joined({MambaChannels(tensor, gates, shape),
                 Weight{.segments = {tensor}}.Pick({{0, gates}, steps})});
}

std::vector<Segment> DeltaInputByKeyHead(const WeightScope& scope, const RecurrentShape& shape) {
  const int64_t key = shape.key_dim;
  const int64_t heads = shape.heads / shape.key_heads;
  const int64_t values = heads * shape.value_dim;
  const auto wide = [&](int64_t first, int64_t rows) {
    return OfEachHead(scope.prefix + "in_proj_qkvz", {shape.key_heads, 2 * (key + values)},
                      {0, shape.key_heads}, {first, first + rows});
  };
  const auto narrow = [&](int64_t first) {
    return OfEachHead(scope.prefix + "in_proj_ba", {shape.key_heads, 2 * heads},
                      {0, shape.key_heads}, {first, first + heads});
  };
  return Joined({wide(0, key), wide(key, key), wide(2 * key, values),
                 wide(2 * key + values, values), narrow(heads), narrow(0)});
}

void DescribeMamba(const WeightScope& scope, const RecurrentShape& shape, Weight& input,
                   Weight& filters) {
  const InputRows at(shape);
  input.segments = MambaInput(scope, shape);
  input.megatron_order = {
      {at.gates, ".z"}, {at.values, ".x"}, {at.keys, ".B"}, {at.queries, ".C"}, {at.steps, ".dt"}};
  filters.segments = MambaChannels(filters.segments[0], 0, shape);
  filters.megatron_order = {{at.values, ".x"}, {at.keys, ".B"}, {at.queries, ".C"}};
}

void DescribeGatedDelta(const WeightScope& scope, const RecurrentConfig& config, Weight& input,
                        Weight& filters) {
  const RecurrentShape& shape = config.shape;
  const InputRows at(shape);
  input.segments =
      config.inputs_by_key_head
          ? DeltaInputByKeyHead(scope, shape)
          : std::vector{scope.Rows("in_proj_qkv", shape.channels()),
                        scope.Rows("in_proj_z", shape.value_size()),
                        scope.Rows("in_proj_a", shape.heads), scope.Rows("in_proj_b", shape.heads)};
  filters.megatron_order = {{at.queries, ".query"}, {at.keys, ".key"}, {at.values, ".value"}};
  input.megatron_order = filters.megatron_order;
  input.megatron_order.insert(input.megatron_order.end(),
                              {{at.gates, ".z"}, {at.betas, ".beta"}, {at.steps, ".alpha"}});
}

}  // namespace

RecurrentWeights RecurrentConfig::Declare(const WeightScope& layer) const {
  const WeightScope scope{layer.prefix + module, layer.hidden};
  const std::string megatron = is_mamba() ? "mixer." : "self_attention.";
  const auto split = [&](const char* name) {
    return MegatronRole{.name = megatron + name, .split_axis = 0};
  };
  const auto per_head = [&](const char* name) {
    return scope.Vector(name, shape.heads, split(name));
  };
  Weight input{.columns = scope.hidden, .megatron = split("in_proj")};
  Weight filters{.segments = {scope.Rows("conv1d", shape.channels())},
                 .columns = shape.conv_width,
                 .convolution = true,
                 .fp32 = true,
                 .megatron = split("conv1d")};
  is_mamba() ? DescribeMamba(scope, shape, input, filters)
             : DescribeGatedDelta(scope, *this, input, filters);

  RecurrentWeights weights{
      .input = scope.Linear(std::move(input), input_bias),
      .convolution = scope.Linear(std::move(filters), conv_bias),
      .log_rates = per_head("A_log"),
      .step_bias = per_head("dt_bias"),
      .output = scope.Output("out_proj", shape.value_size(), output_bias, megatron + "out_proj")};
  weights.convolution.weight.megatron.other_name = megatron + "conv1d_weight";
  weights.convolution.bias.megatron.other_name = megatron + "conv1d_bias";
  if (is_mamba()) {
    weights.skip = per_head("D");
    // To Megatron it is a plain vector, which is never zero-centred.
    weights.norm.weight = {.segments = {scope.Rows("norm.weight", shape.value_size())},
                           .megatron = split("norm.weight")};
  } else {
    weights.norm = scope.Norm({"norm"}, shape.value_dim, {"self_attention.out_norm"});
  }
  return weights;
}

void RecurrentConfig::List(const WeightScope& scope, WeightList& list) const {
  const auto [input, convolution, log_rates, step_bias, skip, norm, output] = Declare(scope);
  list.Add(input, convolution, log_rates, step_bias, output, skip, norm);
}

MegatronNorm RecurrentConfig::NormBefore() const {
  if (is_mamba()) return {"norm", "mixer.in_proj", true};
  return {"input_layernorm", "self_attention.in_proj", true};
}

}  // namespace chorus
