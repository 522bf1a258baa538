#include "models/decoder/weight.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace chorus {
namespace {

Weight WithSuffix(Weight weight, std::string_view suffix) {
  for (Segment& segment : weight.segments) segment.tensor += suffix;
  weight.megatron.name += suffix;
  return weight;
}

}  // namespace

int64_t Weight::rows() const {
  int64_t count = 0;
  for (const Segment& segment : segments) count += segment.share.size();
  return count;
}

std::vector<Segment> Weight::Pick(const std::vector<Range>& runs) const {
  std::vector<Segment> picked;
  for (const Range run : runs) {
    Range left = run;  // counted from the segment's first row
    for (const Segment& segment : segments) {
      const Range part{std::max<int64_t>(left.begin, 0), std::min(left.end, segment.share.size())};
      if (part.size() > 0)
        picked.push_back({segment.tensor, segment.rows, part + segment.share.begin});
      left = left + -segment.share.size();
    }
  }
  return picked;
}

WeightSpec Weight::Share(const std::vector<Range>& runs) const {
  return {.segments = Pick(runs),
          .columns = columns,
          .transposed = transposed,
          .gated = gated,
          .may_be_padded = megatron.vocabulary,
          .convolution = convolution,
          .fp32 = fp32,
          .role = role};
}

Segment WeightScope::Rows(std::string_view name, int64_t rows) const {
  return Whole(absl::StrCat(prefix, name), rows);
}

Module WeightScope::Linear(Weight weight, bool with_bias) const {
  Module module{.weight = WithSuffix(weight, ".weight")};
  module.weight.transposed = transposed;
  module.weight.megatron.has_extra_state = !weight.convolution;
  if (!with_bias) return module;
  weight.columns = 0;
  weight.gated = weight.convolution = false;
  if (weight.megatron.split_axis == 1) weight.megatron.split_axis.reset();
  module.bias = WithSuffix(std::move(weight), ".bias");
  return module;
}

Module WeightScope::Output(std::string_view name, int64_t inputs, bool with_bias,
                           std::string megatron) const {
  return Linear({.segments = {Rows(name, hidden)},
                 .columns = inputs,
                 .megatron = {.name = std::move(megatron), .split_axis = 1}},
                with_bias);
}

Module WeightScope::Norm(const NormConfig& norm, int64_t size, const MegatronNorm& megatron) const {
  if (!norm) return {};
  const bool usual = norm.megatron_name.empty();
  const auto declare = [&](std::string_view hf_suffix, std::string_view key) {
    const bool is_scale = key == "weight";
    Weight weight{
        .segments = {Rows(absl::StrCat(norm.name, hf_suffix), size)},
        .megatron = {.name = absl::StrCat(usual ? megatron.name : norm.megatron_name, ".", key),
                     .has_extra_state = is_scale,
                     .norm_scale = is_scale,
                     .hf_zero_centred = is_scale && norm.zero_centered}};
    if (!usual || megatron.linear.empty()) return weight;
    weight.megatron.other_name = absl::StrCat(megatron.linear, ".layer_norm_", key);
    if (megatron.usually_fused) {
      std::swap(weight.megatron.name, weight.megatron.other_name);
      weight.megatron.has_extra_state = false;
    }
    return weight;
  };
  return {declare(norm.weight_suffix, "weight"),
          norm.layer_norm ? declare(".bias", "bias") : Weight()};
}

Weight WeightScope::Vector(std::string_view name, int64_t size, MegatronRole megatron) const {
  if (name.empty()) return {};
  return {.segments = {Rows(name, size)}, .fp32 = true, .megatron = std::move(megatron)};
}

}  // namespace chorus
