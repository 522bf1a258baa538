// Makes up an op and a step for a trial.
#pragma once

#include <deque>

#include "runtime/check/seating.h"
#include "session/op_timing/recording.h"
#include "session/tuning/trial.h"

namespace chorus::tuning {

// One sequence's part in the step.
struct TrialRun {
  int context;
  int tokens;
  int shared_spans = 0;  // spans of context shared with the previous run
};

class TrialOp {
 public:
  // Attention and recurrences get sequences of uneven lengths, to reach a kernel's edge cases.
  explicit TrialOp(const Trial& trial);
  TrialOp(const TrialOp&) = delete;

  const bench::RecordedOp& recorded() const { return recorded_; }  // with no memory yet
  const WorkLimits& limits() const { return limits_; }
  int all_experts() const { return all_experts_; }
  // Whether the op updates a KV cache or recurrent state, so that each run needs fresh operands.
  bool has_state() const { return !runs_.empty(); }
  // Whether a candidate may round the op's inputs to FP8.
  bool has_fp8_inputs() const { return limits_.quantized_inputs; }
  // The relative error allowed between a candidate's results and the portable kernel's.
  double Tolerance() const;

  // Spreads the KV cache's blocks over more than 2^31 values, if `spare_bytes` allows, to expose
  // 32-bit overflow in a kernel's indexing.
  check::Seating Seat(int block_size, int64_t spare_bytes) const;
  StepPlan Plan(check::Seating seating) const;

 private:
  void Describe(const cuda::ProductShape& shape, int64_t tokens);
  void Describe(const cuda::ExpertsShape& shape, int64_t routes);
  void Describe(const cuda::AttentionShape& shape, int64_t tokens);
  void Describe(const cuda::ScanShape& shape, int64_t tokens);

  cuda::OpShape shape_;
  bench::RecordedOp recorded_;
  WorkLimits limits_;
  int all_experts_ = 0;
  std::vector<TrialRun> runs_;
  std::deque<Matrix> matrices_;
};

// Replaces the inputs of a product by ones that rounding to FP8 leaves as they are, so that the
// portable kernel and an FP8 candidate multiply the same numbers.
void MakeInputsExactInFp8(const bench::AnyOp& call, Backend& backend);

// The tensors that a call of such an op writes.
std::vector<Tensor> ResultsOf(const bench::AnyOp& call);

}  // namespace chorus::tuning
