// Cuts sequences into the steps of a problem.
#pragma once

#include <span>

#include "runtime/check/seating.h"

namespace chorus::check {

// Every step takes a chunk of each unfinished sequence. Steps of single tokens use Replay.
struct Chunking {
  int length;
  int first_chunk = length;
  int later_chunks = first_chunk;
  int shared_spans = 0;  // that have the same tokens as in the sequence before
};

// Sequence i has seat i, and the sequences take turns to come first. Empty once all have ended.
StepPlan PlanStep(std::span<const Chunking> sequences, int step, Seating& seating);

// `run_step` gives a row of `columns` for each of a plan's tokens. The result has all rows,
// sequence after sequence.
absl::StatusOr<Values> RunSteps(
    std::span<const Chunking> sequences, Seating& seating, int64_t columns,
    absl::FunctionRef<absl::StatusOr<Values>(const StepPlan&)> run_step);

int64_t TokensOfLargestStep(std::span<const Chunking> sequences);

}  // namespace chorus::check
