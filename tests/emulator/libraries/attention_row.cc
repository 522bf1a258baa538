#include "tests/emulator/libraries/attention_row.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numbers>
#include <numeric>
#include <vector>

#include "tests/emulator/libraries/values.h"
#include "tests/emulator/stand_in.h"

namespace chorus::emulator {

float Attend(const AttentionRow& row) {
  const auto load = [](const void* from, std::span<float> to) {
    LoadValues(static_cast<const std::byte*>(from), DType::kBF16, 1, to);
  };
  if (!IsDeviceMemory(row.output, row.value_dim * SizeOf(DType::kBF16)))
    Fault("FlashInfer: an output is not within device memory");
  std::vector<float> query(row.key_dim);
  std::vector<float> loaded(row.key_dim);
  load(row.query, query);

  std::vector<float> weights(row.loaded.size(), -INFINITY);
  float maximum = -INFINITY;
  for (int64_t index = row.visible.begin; index < row.visible.end; ++index) {
    load(row.key(index), loaded);
    const float dot = std::transform_reduce(query.begin(), query.end(), loaded.begin(), 0.0F);
    const float score = dot * row.scale * std::numbers::log2e_v<float>;
    weights.at(index - row.loaded.begin) = score;
    maximum = std::fmax(maximum, score);
  }
  float total = 0;
  for (float& weight : weights) {
    weight = std::exp2(weight - maximum);
    total += weight;
  }
  RoundValues(weights, DType::kBF16);

  std::vector<float> sums(row.value_dim);
  for (int64_t index = row.loaded.begin; index < row.loaded.end; ++index) {
    load(row.value(index), std::span(loaded).first(row.value_dim));
    for (int i = 0; i < row.value_dim; ++i)
      sums[i] += weights[index - row.loaded.begin] * loaded[i];
  }
  for (float& sum : sums) sum /= total;
  StoreValues(sums, DType::kBF16, static_cast<std::byte*>(row.output));
  return maximum + std::log2(total);
}

void ExpectAligned(const char* what, const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % 16 != 0)
    Fault(std::format("{} is not aligned to 16 bytes", what));
}

void ExpectAlignedStride(const char* what, int64_t bf16_values) {
  if (bf16_values % 8 != 0) Fault(std::format("{} is not a multiple of 16 bytes", what));
}

}  // namespace chorus::emulator
