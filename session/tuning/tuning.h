// Chooses the kernels of a job on GPUs.
#pragma once

#include "parallel/communicator.h"
#include "session/op_timing/recording.h"
#include "session/tuning/trial.h"
#include "util/console.h"
#include "util/json.h"

namespace chorus::tuning {

struct JobToTune {
  bench::RankOfModel model;
  int most_rows;  // sequences in a step
  int block_size;
};

// Collective. Rank 0 runs the trials that aren't cached yet, for the ops of all `ranks`, and every
// rank stores the choices in `device`. On rank 0, returns the record for run.json.
absl::StatusOr<Json> ChooseKernels(const JobToTune& job, Communicator& ranks, Device& device,
                                   Console& console);

// Gives a notice if the vendor kernels support this GPU but are not installed.
void NoteMissingVendorKernels(const cuda::Gpu& gpu, Console& console);

}  // namespace chorus::tuning
