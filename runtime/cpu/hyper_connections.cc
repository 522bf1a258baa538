#include "runtime/cpu/hyper_connections.h"

#include <algorithm>
#include <cmath>

#include "runtime/cpu/rowwise.h"
#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/hyper_connections.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

// Our own functions have the same bits everywhere, which the maths library's may not.
float SigmoidOf(float x) { return hn::GetLane(Sigmoid(Splat(x))); }
float ExpOf(float negative) { return hn::GetLane(ExpOfNegative(Splat(negative))); }

// Divides each row or column by its sum. A line's entries lie `step` apart, and lines `line_step`.
void DivideLines(float* matrix, int count, int line_step, int step, float epsilon) {
  for (int line = 0; line < count; ++line, matrix += line_step) {
    float sum = 0;
    for (int i = 0; i < count; ++i) sum += matrix[i * step];
    for (int i = 0; i < count; ++i) matrix[i * step] /= sum + epsilon;
  }
}

// `matrix` starts with its logits.
void BalanceMatrix(const ReadStreamsOp& op, float* matrix) {
  const int count = op.count;
  for (float* row = matrix; row < matrix + count * count; row += count) {
    const float maximum = *std::max_element(row, row + count);
    for (int i = 0; i < count; ++i) row[i] = ExpOf(row[i] - maximum);
  }
  DivideLines(matrix, count, count, 1, 0);
  for (int i = 0; i < count * count; ++i) matrix[i] += op.epsilon;
  for (int round = 0; round < op.column_rounds; ++round) {
    if (round > 0) DivideLines(matrix, count, count, 1, op.epsilon);
    DivideLines(matrix, count, 1, count, op.epsilon);
  }
}

void ReadToken(const ReadStreamsOp& op, int64_t token) {
  const float* streams = op.streams.row(token);
  const int64_t all = op.streams.columns;
  const float squares = OrderedSum(all, [&](int64_t i, Vec sum) HWY_ATTR {
    const Vec value = LoadUpTo(streams + i, all - i);
    return hn::MulAdd(value, value, sum);
  });
  const float inverse_rms = 1.0F / std::sqrt(squares / all + op.norm_epsilon);
  const auto logit = [&](int gate) {
    const float scale = op.scales.row(0)[std::min(gate / op.count, 2)];
    return op.logits.row(token)[gate] * inverse_rms * scale + op.bias.row(0)[gate];
  };

  float gates[kMostStreams];
  for (int s = 0; s < op.count; ++s) gates[s] = SigmoidOf(logit(s)) + op.epsilon;
  const int64_t size = op.output.columns;
  for (int64_t i = 0; i < size; i += kLanes) {
    Vec sum = Splat(0);
    for (int s = 0; s < op.count; ++s)
      sum = hn::MulAdd(Splat(gates[s]), LoadUpTo(streams + s * size + i, size - i), sum);
    StoreUpTo(sum, op.output.row(token) + i, size - i);
  }

  if (!op.write_gates) return;
  float* write = op.write_gates.row(token);
  for (int gate = 0; gate < WriteGates(op.count); ++gate) write[gate] = logit(op.count + gate);
  for (int s = 0; s < op.count; ++s) write[s] = 2 * SigmoidOf(write[s]);
  BalanceMatrix(op, write + op.count);
}

void WriteToken(const WriteStreamsOp& op, int64_t token) {
  const int64_t size = op.delta.columns;
  const float* gates = op.gates.row(token);
  const float* matrix = gates + op.count;
  float* streams = op.streams.row(token);
  for (int64_t i = 0; i < size; i += kLanes) {
    Vec before[kMostStreams];
    for (int s = 0; s < op.count; ++s) before[s] = LoadUpTo(streams + s * size + i, size - i);
    const Vec delta = LoadUpTo(op.delta.row(token) + i, size - i);
    for (int to = 0; to < op.count; ++to) {
      Vec sum = hn::Mul(Splat(gates[to]), delta);
      for (int from = 0; from < op.count; ++from)
        sum = hn::MulAdd(Splat(matrix[from * op.count + to]), before[from], sum);
      StoreUpTo(sum, streams + to * size + i, size - i);
    }
  }
}

}  // namespace

void ReadStreamsKernel(const ReadStreamsOp& op, ThreadPool& pool) {
  ForEachToken(op.streams.rows, pool, [&](int64_t token) { ReadToken(op, token); });
}

void WriteStreamsKernel(const WriteStreamsOp& op, ThreadPool& pool) {
  ForEachToken(op.streams.rows, pool, [&](int64_t token) { WriteToken(op, token); });
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(ReadStreamsKernel);
HWY_EXPORT(WriteStreamsKernel);

void ReadStreams(const ReadStreamsOp& op, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(ReadStreamsKernel)(op, pool);
}

void WriteStreams(const WriteStreamsOp& op, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(WriteStreamsKernel)(op, pool);
}

}  // namespace chorus::cpu
#endif
