// A small random model that reads three prompts and decodes, as a job would run it.
#pragma once

#include "runtime/check/problem.h"

namespace chorus::doctor {

// The result is the log-probability of each token after the first, sequence by sequence.
class ModelProblem final : public check::Problem {
 public:
  enum class Batching { kTogether, kAloneInChunks };

  ModelProblem(DType dtype, Batching batching) : dtype_(dtype), batching_(batching) {}

  std::string Describe() const override;

 private:
  WorkLimits Limits() const override { return {.tokens = 1}; }  // the decoder sets its own
  absl::StatusOr<check::Values> Run(check::Workbench& bench) const override;

  DType dtype_;
  Batching batching_;
};

}  // namespace chorus::doctor
