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
  int shared_spans = 0;  // with the run before it
};

class TrialOp {
 public:
  // Its steps are ragged, to reach a kernel's edge cases.
  explicit TrialOp(const Trial& trial);
  TrialOp(const TrialOp&) = delete;

  const bench::RecordedOp& recorded() const { return recorded_; }  // with no memory yet
  const WorkLimits& limits() const { return limits_; }
  int all_experts() const { return all_experts_; }
  // Whether running it changes what it would give the next time.
  bool has_state() const { return !runs_.empty(); }
  // How far a candidate's results may be from ours, relative to their size.
  double Tolerance() const;

  // The cache's blocks are spread until it has more than 2^31 values, if `spare_bytes` allow.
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

// The tensors that a call of such an op writes.
std::vector<Tensor> ResultsOf(const bench::AnyOp& call);

}  // namespace chorus::tuning
