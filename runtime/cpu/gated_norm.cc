#include "runtime/cpu/gated_norm.h"

#include <cmath>

#include "runtime/cpu/rowwise.h"
#include "runtime/cpu/targets.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/gated_norm.cc"
#include <hwy/foreach_target.h>
#include "runtime/cpu/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace chorus::cpu::HWY_NAMESPACE {
namespace {

float InverseRms(const float* values, int64_t count, float epsilon) {
  const float squares = OrderedSum(count, [&](int64_t i, Vec sum) HWY_ATTR {
    const Vec value = LoadUpTo(values + i, count - i);
    return hn::MulAdd(value, value, sum);
  });
  return 1.0F / std::sqrt(squares / count + epsilon);
}

void GateGroup(const GatedNormOp& op, int64_t token, Range columns) {
  const int64_t count = columns.size();
  const float* values = op.values.row(token) + columns.begin;
  const float* gates = op.gate ? op.gate.row(token) + columns.begin : nullptr;
  const float* weights =
      op.norm.weight ? op.norm.weight.row(0) + columns.begin % op.norm.weight.columns : nullptr;
  float* output = op.output.row(token) + columns.begin;
  const Vec scale = Splat(op.norm.normalizes() ? InverseRms(values, count, op.norm.epsilon) : 1.0F);
  const Vec shift = Splat(op.norm.weight_shift);
  for (int64_t i = 0; i < count; i += kLanes) {
    Vec value = hn::Mul(LoadUpTo(values + i, count - i), scale);
    if (weights != nullptr) {
      value = hn::Mul(value, hn::Add(LoadUpTo(weights + i, count - i), shift));
    }
    if (gates != nullptr) {
      const Vec gate = LoadUpTo(gates + i, count - i);
      const Vec sigmoid = Sigmoid(gate);
      value = hn::Mul(value, op.silu_gate ? hn::Mul(gate, sigmoid) : sigmoid);
    }
    StoreUpTo(value, output + i, count - i);
  }
}

}  // namespace

void GatedNormKernel(const GatedNormOp& op, ThreadPool& pool) {
  const int64_t group = op.group > 0 ? op.group : op.values.columns;
  ForEachToken(op.values.rows, pool, [&](int64_t token) {
    for (int64_t first = 0; first < op.values.columns; first += group) {
      GateGroup(op, token, {first, first + group});
    }
  });
}

}  // namespace chorus::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace chorus::cpu {

HWY_EXPORT(GatedNormKernel);

void GatedNorm(const GatedNormOp& op, ThreadPool& pool) {
  HWY_DYNAMIC_DISPATCH(GatedNormKernel)(op, pool);
}

}  // namespace chorus::cpu
#endif
