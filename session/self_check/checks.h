// Problems that a back end must solve as the CPU does, and how closely.
#pragma once

#include <memory>
#include <vector>

#include "models/decoder/decoder_config.h"
#include "runtime/check/problem.h"

namespace chorus::doctor {

struct Check {
  std::unique_ptr<check::Problem> problem;
  double tolerance = 0;  // as check::Compare takes it
  // The same problem in other batches and chunks, if `--deterministic` promises it the same bits.
  std::unique_ptr<check::Problem> recut;
  check::Values expected;  // from SolveOnReference
};

// Every operation in shapes that reach each kernel, then a small model.
std::vector<Check> FullChecks(DType dtype, int multiprocessors);

// Every operation once, with attention as `model` has it.
std::vector<Check> ShortChecks(const DecoderConfig& model, DType dtype);

absl::Status SolveOnReference(std::span<Check> checks, Backend& reference);

// An error names the operation and its shape. It is a kDataLoss if the back end still works.
absl::Status RunCheck(const Check& check, Backend& backend, bool deterministic);

}  // namespace chorus::doctor
