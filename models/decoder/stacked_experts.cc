#include "models/decoder/stacked_experts.h"

#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "models/quantize/quantizer.h"
#include "util/status.h"

namespace chorus {

absl::Status StackedPart::Read(const Checkpoint& stored, std::string_view tensor, Range rows,
                               Range columns, std::span<std::byte> values) const {
  if (!transposed && output_step == 1)
    return stored.Read(tensor, rows + (first_row + first_output), columns, values);
  if (values.empty()) return absl::OkStatus();
  const size_t value_bytes = values.size() / (rows.size() * columns.size());
  const Range outputs = rows * output_step;
  std::vector<std::byte> block(values.size() * output_step);
  std::byte* to = values.data();
  if (!transposed) {
    RETURN_IF_ERROR(stored.Read(tensor, outputs + first_row, columns, block));
    const size_t pitch = columns.size() * value_bytes;
    for (int64_t row = 0; row < rows.size(); ++row, to += pitch)
      std::memcpy(to, &block[(row * output_step + first_output) * pitch], pitch);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(stored.Read(tensor, columns + first_row, outputs, block));
  for (int64_t row = 0; row < rows.size(); ++row) {
    for (int64_t column = 0; column < columns.size(); ++column, to += value_bytes) {
      const int64_t from = column * outputs.size() + row * output_step + first_output;
      std::memcpy(to, &block[from * value_bytes], value_bytes);
    }
  }
  return absl::OkStatus();
}

absl::Status StackedPart::ReadQuantized(const Checkpoint& stored, std::string_view tensor,
                                        Range rows, const QuantizedRows& target) const {
  if (output_step == 1)
    return stored.ReadQuantized(tensor, rows + (first_row + first_output), target);
  HostRows buffer;
  const QuantizedRows block = buffer.Make(target.format, rows.size() * output_step, target.columns);
  RETURN_IF_ERROR(stored.ReadQuantized(tensor, rows * output_step + first_row, block));
  for (int64_t row = 0; row < rows.size(); ++row) {
    CopyPlanes(block.Rows(Range{0, 1} + (row * output_step + first_output)),
               target.Rows({row, row + 1}), [](std::span<const std::byte> bytes, std::byte* to) {
                 std::memcpy(to, bytes.data(), bytes.size());
               });
  }
  return absl::OkStatus();
}

std::vector<StackedPart> UnstackExperts(std::string_view name, const ExpertsConfig& experts,
                                        int64_t hidden, bool packed) {
  const ExpertNames& names = experts.names;
  const MlpConfig& expert = experts.expert;
  const bool is_bias = names.stacks_alternate && absl::ConsumeSuffix(&name, "_bias");
  // transformers 5 stacks every family's experts, and may save them so.
  const auto is = [&](const std::string& published, const char* usual) {
    return (!name.empty() && name == published) || name == names.experts + usual;
  };
  const bool is_down = is(names.stacked_down, "down_proj");
  if (!is_down && !is(names.stacked_gate_up, expert.gated() ? "gate_up_proj" : "up_proj"))
    return {};

  std::vector<std::string> matrices = {is_down ? expert.names.down : expert.names.up};
  if (!is_down && expert.gated()) matrices.insert(matrices.begin(), expert.names.gate);
  const int64_t count = std::ssize(matrices);
  const int64_t outputs = is_down ? experts.Width(hidden) : expert.size;
  const int64_t inputs = is_down ? expert.size : experts.Width(hidden);
  StackedPart part{.shape = {outputs, inputs},
                   .stacked_shape = {experts.count, count * outputs, inputs},
                   .transposed = names.stacks_alternate && (is_bias || !packed),
                   .output_step = names.stacks_alternate ? count : 1};
  if (is_bias) {
    part.shape.pop_back();
    part.stacked_shape.pop_back();
  } else if (part.transposed) {
    std::swap(part.stacked_shape[1], part.stacked_shape[2]);
  }
  std::vector<StackedPart> parts;
  for (int64_t index = 0; index < experts.count; ++index) {
    for (int64_t matrix = 0; matrix < count; ++matrix) {
      part.name =
          absl::StrCat(names.experts, index, ".", matrices[matrix], is_bias ? ".bias" : ".weight");
      part.first_row = part.transposed ? index * (is_bias ? 1 : inputs) : index * count * outputs;
      part.first_output = names.stacks_alternate ? matrix : matrix * outputs;
      parts.push_back(part);
    }
  }
  return parts;
}

}  // namespace chorus
