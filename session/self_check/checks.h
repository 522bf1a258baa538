// Problems that a back end must solve as the CPU does, and how closely.
#pragma once

#include <memory>
#include <vector>

#include "models/decoder/decoder_config.h"
#include "models/quantize/options.h"
#include "runtime/check/problem.h"

namespace chorus::doctor {

struct Check {
  std::unique_ptr<check::Problem> problem;
  double tolerance = 0;  // as check::Compare takes it
  // The same problem, batched and chunked differently, if `--deterministic` promises the same bits.
  std::unique_ptr<check::Problem> recut;
  check::Values expected;  // from SolveOnReference
};

// Every operation in shapes that reach each kernel, then a small model.
std::vector<Check> FullChecks(DType dtype, int multiprocessors);

// Every operation once, with the attention variant and head size of `model`, and quantised if the
// job will be.
std::vector<Check> ShortChecks(const DecoderConfig& model, DType dtype, bool deterministic,
                               const QuantizeOptions& quantize);

absl::Status SolveOnReference(std::span<Check> checks, Backend& reference);

// An error names the op and its shape. kDataLoss means wrong values, from a still usable back end.
absl::Status RunCheck(const Check& check, Backend& backend, bool deterministic);

}  // namespace chorus::doctor
