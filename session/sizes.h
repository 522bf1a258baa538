// The sizes that follow from a session's options, its model and its device, before any memory is
// taken.
#pragma once

#include <string>

#include "models/decoder/decoder.h"
#include "models/model_config.h"
#include "runtime/engine/executor.h"
#include "runtime/engine/scheduler.h"
#include "session/options.h"

namespace chorus {

struct SessionSizes {
  // Adopts the seats, snapshots and blocks that fit in memory, for the executor and the scheduler.
  void TakeCacheSizes(const ExecutorOptions& fitting);

  SchedulerOptions scheduling;  // this and `executor` have no blocks until TakeCacheSizes
  ExecutorOptions executor;
  DecoderOptions decoder;  // without what depends on the rank or its device
};

// Refuses limits that this model cannot serve.
absl::Status CheckLimits(const RequestLimits& limits, const ModelConfig& config);

SessionSizes ChooseSizes(const SessionOptions& options, const RequestLimits& limits,
                         const ModelConfig& config, int stages, const BackendDefaults& defaults);

// How many rows may wait on a replica, whose scheduler reorders them to share prefixes.
int WindowRows(const SchedulerOptions& scheduling);

// "--tp 2 --pp 1", and the experts' sizes if they are above 1.
std::string FlagsOf(const ParallelSizes& sizes);

}  // namespace chorus
