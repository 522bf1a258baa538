#include "runtime/check/values.h"

#include <bit>
#include <cmath>

#include "absl/strings/str_format.h"

namespace chorus::check {

Values RandomValues(int64_t count, DType dtype, std::mt19937& random, float deviation) {
  if (count == 0) return {};
  std::normal_distribution<float> normal(0, deviation);
  Values values(count);
  for (float& value : values) value = normal(random);
  Values narrow(count);
  ConvertValues(values.data(), DType::kF32, narrow.data(), dtype, count);
  ConvertValues(narrow.data(), dtype, values.data(), DType::kF32, count);
  return values;
}

void AppendRow(const Values& from, int64_t row, int64_t columns, Values& to) {
  to.insert(to.end(), from.begin() + row * columns, from.begin() + (row + 1) * columns);
}

Values RopeTableFor(int positions, int rope_dim) {
  const int half = rope_dim / 2;
  Values table(positions * rope_dim);
  for (int at = 0; at < positions; ++at) {
    for (int i = 0; i < half; ++i) {
      const double angle = at / (1.0 + i);
      table[at * rope_dim + i] = static_cast<float>(std::cos(angle));
      table[at * rope_dim + half + i] = static_cast<float>(std::sin(angle));
    }
  }
  return table;
}

absl::Status Compare(std::span<const float> actual, std::span<const float> expected,
                     double tolerance) {
  if (actual.size() != expected.size()) {
    return absl::DataLossError(
        absl::StrFormat("there are %d values instead of %d", actual.size(), expected.size()));
  }
  size_t wrong = 0;
  size_t first = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const bool right =
        tolerance == 0
            ? std::bit_cast<uint32_t>(actual[i]) == std::bit_cast<uint32_t>(expected[i])
            : std::abs(actual[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i]));
    if (!right && wrong++ == 0) first = i;
  }
  if (wrong == 0) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat(
      "%d of %d values are wrong; value %d is %.9g instead of %.9g, an error of %.2g where %.2g is "
      "allowed",
      wrong, actual.size(), first, actual[first], expected[first],
      std::abs(actual[first] - expected[first]), tolerance * (1 + std::abs(expected[first]))));
}

}  // namespace chorus::check
