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

// Rank 0 runs the trials that its cache does not have yet, for the ops of all `ranks`, and every
// rank takes its choices into `device`. Gives rank 0 what run.json records. Collective.
absl::StatusOr<Json> ChooseKernels(const JobToTune& job, Communicator& ranks, Device& device,
                                   Console& console);

// Says so if this is a GPU for which the vendor kernels are made, and they are missing.
void NoteMissingVendorKernels(const cuda::Gpu& gpu, Console& console);

}  // namespace chorus::tuning
