// What the token-by-token and the chunked forms of a recurrence share.
#pragma once

#include "runtime/cuda/kernels/elements.cuh"
#include "runtime/cuda/kernels/reduce.cuh"
#include "runtime/recurrence_layout.h"

namespace chorus::cuda {

// A RecurrenceOp as kernels take it.
template <typename T>
struct Recurrence {
  Recurrence(const Batch& batch, const RecurrenceOp& op)
      : layout{op.shape},
        tokens(batch.tokens),
        heads_per_key(op.heads_per_key),
        head_offset(op.head_offset),
        input(op.input),
        steps(op.steps),
        betas(op.betas),
        conv_weight(op.conv_weight),
        conv_bias(op.conv_bias.row(0)),
        log_rates(op.log_rates.row(0)),
        step_bias(op.step_bias.row(0)),
        skip(op.skip.row(0)),
        least_step(op.least_step),
        most_step(op.most_step),
        states(op.states),
        scratch(op.scratch),
        output(op.output) {}

  __device__ bool IsDelta() const { return layout.rule == RecurrenceRule::kGatedDelta; }

  __device__ __forceinline__ float Step(int index, int head) const {
    const float raw = Widen(steps[index][head]) + step_bias[head];
    float step = raw > 20 ? raw : log1pf(expf(raw));
    // Unlike fminf and fmaxf, these keep a NaN.
    step = step < least_step ? least_step : step;
    return step > most_step ? most_step : step;
  }
  __device__ __forceinline__ float LogDecay(int head, float step) const {
    return -expf(log_rates[head]) * step;
  }
  __device__ __forceinline__ float Gain(int index, int head, float step) const {
    return IsDelta() ? Sigmoid(Widen(betas[index][head])) : step;
  }

  RecurrenceLayout layout;
  std::span<const PlannedToken> tokens;
  int heads_per_key;
  int head_offset;
  Rows<const T> input;
  Rows<const T> steps;
  Rows<const T> betas;
  Rows<const float> conv_weight;
  const float* conv_bias;
  const float* log_rates;
  const float* step_bias;
  const float* skip;
  float least_step;
  float most_step;
  Rows<float> states;
  Rows<float> scratch;
  Rows<T> output;
};

// Takes the runs of at most `longest` tokens through the rule, token by token. It saves the
// convolution's history for all runs, so whatever else reads the old history must come before it.
cudaError_t RecurShortRuns(Queue queue, const Batch& batch, const RecurrenceOp& op, RunList runs,
                           int longest);

}  // namespace chorus::cuda
