#include "tests/unit/runtime/attention_twin.h"

#include <algorithm>
#include <cmath>

#include "tests/unit/runtime/small_float_twins.h"

namespace chorus::check {
namespace {

// A sequence's qkv after the norms and the rotation.
std::vector<double> Prepared(const AttentionProblem& problem, const Values& qkv) {
  const AttentionShape& shape = problem.shape;
  const int dim = shape.head_dim;
  std::vector<double> prepared(qkv.begin(), qkv.end());
  for (size_t at = 0; at < qkv.size() / shape.qkv_columns(); ++at) {
    for (int head = 0; head < shape.heads + shape.kv_heads(); ++head) {
      double* x = &prepared[at * shape.qkv_columns() + head * dim];
      const Values& weight = head < shape.heads ? problem.query_norm : problem.key_norm;
      double squares = AttentionProblem::kEpsilon;
      for (int i = 0; i < dim; ++i) squares += x[i] * x[i] / dim;
      for (int i = 0; shape.normed && i < dim; ++i) {
        x[i] *=
            (shape.weightless ? 1 : double{shape.weight_shift} + weight[i]) / std::sqrt(squares);
      }
      const int half = shape.rope_dim / 2;
      for (int i = 0; shape.rotated && i < half; ++i) {
        const double cos = problem.rope_table[at * shape.rope_dim + i];
        const double sin = problem.rope_table[at * shape.rope_dim + half + i];
        double& a = x[shape.rope_offset + (shape.rope_interleaved ? 2 * i : i)];
        double& b = x[shape.rope_offset + (shape.rope_interleaved ? 2 * i + 1 : half + i)];
        std::tie(a, b) = std::pair(a * cos - b * sin, b * cos + a * sin);
      }
    }
  }
  return prepared;
}

// A back end may round the weights and the result to its activations. Queries and keys are exact
// unless they are normed or rotated. Their rounding then moves a score by a sum of independent
// errors, of which we allow about six standard deviations.
void AttendOneHead(const AttentionProblem& problem, const std::vector<double>& qkv, int token,
                   int head, DType activations, Expected& expected) {
  const AttentionShape& shape = problem.shape;
  const int dim = shape.head_dim;
  const double error = NarrowingError(activations);
  const double key_error = shape.normed || shape.rotated ? NarrowingError(problem.cache_dtype) : 0;
  const double* query = &qkv[token * shape.qkv_columns() + head * dim];
  const int kv_head = (head + shape.head_offset) / shape.heads_per_kv;
  const int key_column = (shape.heads + kv_head) * dim;
  const int value_column = shape.kind == CacheKind::kLatents
                               ? key_column
                               : (shape.heads + shape.kv_heads()) * dim + kv_head * shape.value_dim;
  std::vector<double> sums(shape.value_dim);
  std::vector<double> sum_errors(shape.value_dim);
  double total = shape.sinks ? std::exp(double{problem.sinks[head]}) : 0;
  double total_error = 0;
  for (int at = shape.window > 0 ? std::max(0, token - shape.window + 1) : 0; at <= token; ++at) {
    const double* key = &qkv[at * shape.qkv_columns() + key_column];
    const double* value = &qkv[at * shape.qkv_columns() + value_column];
    double dot = 0;
    double squares = 0;
    for (int i = 0; i < dim; ++i) {
      const double product = query[i] * key[i];
      dot += product;
      squares += product * product;
    }
    const double weight = std::exp(shape.scale * dot);
    const double weight_error = weight * (error + 4 * key_error * shape.scale * std::sqrt(squares));
    total += weight;
    total_error += weight_error;
    for (int i = 0; i < shape.value_dim; ++i) {
      sums[i] += weight * value[i];
      sum_errors[i] += weight_error * std::abs(value[i]);
    }
  }
  for (int i = 0; i < shape.value_dim; ++i) {
    const double result = sums[i] / total;
    expected.Add(result, sum_errors[i] / total + std::abs(result) * (total_error / total + error));
  }
}

void RoundAsCached(CodeType code, DType dtype, std::span<float> vector) {
  float largest = 0;
  for (const float value : vector) largest = std::max(largest, std::abs(value));
  const float scale = largest / (code == CodeType::kFp8 ? 448 : 127);
  for (float& value : vector) {
    const float steps = value * (1 / scale);
    value = RoundedTo(
        dtype, scale * (code == CodeType::kFp8 ? NearestE4m3(steps) : std::nearbyint(steps)));
  }
}

}  // namespace

Expected ScalarTwin(const AttentionProblem& problem, DType activations) {
  Expected expected;
  for (size_t i = 0; i < problem.sequences.size(); ++i) {
    const std::vector<double> qkv = Prepared(problem, problem.qkv[i]);
    for (int token = 0; token < problem.sequences[i].length; ++token) {
      for (int head = 0; head < problem.shape.heads; ++head) {
        AttendOneHead(problem, qkv, token, head, activations, expected);
      }
    }
  }
  return expected;
}

void ForEachCachedVector(AttentionProblem& problem,
                         absl::FunctionRef<void(std::span<float>)> visit) {
  const AttentionShape& shape = problem.shape;
  const bool latents = shape.kind == CacheKind::kLatents;
  for (Values& qkv : problem.qkv) {
    for (size_t token = 0; token < qkv.size(); token += shape.qkv_columns()) {
      std::span<float> rest =
          std::span(qkv).subspan(token + size_t{1} * shape.heads * shape.head_dim);
      for (const int size : {latents ? shape.value_dim : shape.head_dim,
                             latents ? shape.head_dim - shape.value_dim : shape.value_dim}) {
        for (int head = 0; head < shape.kv_heads(); ++head, rest = rest.subspan(size))
          visit(rest.first(size));
      }
    }
  }
}

AttentionProblem WithRoundedKeysAndValues(AttentionProblem problem) {
  ForEachCachedVector(problem, [&](std::span<float> vector) {
    RoundAsCached(problem.cache_code, problem.cache_dtype, vector);
  });
  problem.cache_code = CodeType::kNone;
  return problem;
}

}  // namespace chorus::check
